// Shell-style patterns for modules, files and scopes. base/op_match.h has those for operators.
#pragma once

#include <fnmatch.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/layers.h"

namespace torchtap::base {

inline bool has_wildcards(std::string_view pattern) {
  return pattern.find_first_of("*?[") != std::string_view::npos;
}

// A name always matches itself, even if it contains wildcard characters, as `heads[0]` does.
inline bool glob_matches(const std::string& pattern, std::string_view text) {
  return pattern == text || ::fnmatch(pattern.c_str(), std::string(text).c_str(), 0) == 0;
}

// Whether `pattern` matches a module's path, the path of a module that contains it, or its class.
inline bool module_matches(const std::string& pattern, std::string_view path,
                           std::optional<std::string_view> class_name) {
  while (!glob_matches(pattern, path)) {
    const size_t dot = path.rfind('.');
    if (dot == std::string_view::npos) return class_name && glob_matches(pattern, *class_name);
    path = path.substr(0, dot);
  }
  return true;
}

}  // namespace torchtap::base
