// Shell-style patterns for operators, for the reader and the recorder alike.
#pragma once

#include <fnmatch.h>

#include <string>
#include <string_view>

#include "base/layers.h"

namespace torchtap::base {

// "aten::add" as Python spells it: "aten.add".
inline std::string dotted(std::string_view name) {
  std::string result(name);
  if (const size_t colons = name.find("::"); colons != std::string_view::npos) {
    result.replace(colons, 2, 1, '.');
  }
  return result;
}

inline bool op_matches(std::string_view pattern, std::string_view op, std::string_view overload) {
  constexpr std::string_view kPythonPrefix = "torch.ops.";
  if (pattern.starts_with(kPythonPrefix)) pattern.remove_prefix(kPythonPrefix.size());
  const std::string wanted = dotted(pattern);
  const std::string name = dotted(op);
  const std::string full = name + "." + std::string(overload.empty() ? "default" : overload);
  const size_t base = name.find('.') + 1;
  const auto fits = [&](const char* text) { return ::fnmatch(wanted.c_str(), text, 0) == 0; };
  if (fits(name.c_str()) || fits(name.c_str() + base)) return true;
  // Overloads count only if the pattern can name one: `*default*` should not match everything.
  return wanted.find('.') != std::string::npos && (fits(full.c_str()) || fits(full.c_str() + base));
}

}  // namespace torchtap::base
