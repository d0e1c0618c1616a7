// Operator names as users type them, and shell-style patterns for them. The reader, the catalog and
// the adapters all use these functions, so that a name means the same in each.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "base/layers.h"

namespace torchtap::base {

struct OpName {
  std::string name;      // "aten::add"
  std::string overload;  // "Tensor" or "default". Empty if the text gave no overload.

  std::string space() const { return name.substr(0, name.find("::")); }
  std::string base_name() const { return name.substr(name.find("::") + 2); }

  // "aten::add.Tensor", "aten::mm.default", or "aten::add" without an overload.
  std::string text() const { return overload.empty() ? name : name + "." + overload; }
};

// How to read two words joined by a dot, which could be `aten.add` or `add.Tensor`.
enum class TwoWords { kNamespaceAndName, kNameAndOverload };

// Returns whether `text` began with "torch.ops.".
inline bool remove_python_prefix(std::string_view& text) {
  constexpr std::string_view kPrefix = "torch.ops.";
  const bool found = text.starts_with(kPrefix);
  if (found) text.remove_prefix(kPrefix.size());
  return found;
}

// Parses `aten::add.Tensor`, `aten.add.Tensor`, `torch.ops.aten.add.Tensor` or `add.Tensor`, each
// with or without the overload. The namespace defaults to aten. The operator need not exist.
inline OpName parse_op_name(std::string_view text,
                            TwoWords two_words = TwoWords::kNamespaceAndName) {
  const bool has_prefix = remove_python_prefix(text);
  std::string_view space = "aten";
  const auto dots = std::ranges::count(text, '.');
  if (const size_t colons = text.find("::"); colons != std::string_view::npos) {
    space = text.substr(0, colons);
    text.remove_prefix(colons + 2);
  } else if (dots > 1 || (dots == 1 && (has_prefix || two_words == TwoWords::kNamespaceAndName))) {
    space = text.substr(0, text.find('.'));
    text.remove_prefix(space.size() + 1);
  }
  const size_t dot = text.find('.');
  return {std::string(space).append("::").append(text.substr(0, dot)),
          std::string(dot == std::string_view::npos ? "" : text.substr(dot + 1))};
}

// "add" for "aten::add".
inline std::string_view without_namespace(std::string_view name) {
  return name.substr(name.rfind(':') + 1);
}

// The Python form of a name: "aten.add" for "aten::add".
inline std::string dotted(std::string_view name) {
  std::string result(name);
  if (const size_t colons = name.find("::"); colons != std::string_view::npos) {
    result.replace(colons, 2, 1, '.');
  }
  return result;
}

// `pattern` is a name in any form that parse_op_name accepts, and may have wildcards. Without a
// namespace it matches in every namespace. An empty `overload` is the default overload.
inline bool op_matches(std::string_view pattern, std::string_view op, std::string_view overload) {
  remove_python_prefix(pattern);
  const std::string wanted = dotted(pattern);
  const std::string name = dotted(op);
  // A wildcard can span dots, so the pattern is not parsed, but tried on each form of the name.
  const auto matches = [&](const std::string& text) {
    return ::fnmatch(wanted.c_str(), text.c_str(), 0) == 0 ||
           ::fnmatch(wanted.c_str(), text.c_str() + (name.find('.') + 1), 0) == 0;
  };
  if (matches(name)) return true;
  // Only a pattern with a dot is tried on the overload: `*default*` should not match everything.
  return wanted.find('.') != std::string::npos &&
         matches(name + "." + std::string(overload.empty() ? "default" : overload));
}

}  // namespace torchtap::base
