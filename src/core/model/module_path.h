#pragma once

#include <string>
#include <string_view>

#include "base/text/strings.h"

namespace torchtap::model {

// A module's path or a tensor's name as text shows it: without the `_orig_mod` that torch.compile's
// wrapper adds. The path of a compiled root model becomes empty.
inline std::string shown_path(std::string_view path) {
  constexpr std::string_view kWrapped = "_orig_mod";
  if (!has_part(path, kWrapped)) return std::string(path);
  std::string shown;
  for (const std::string_view part : split(path, '.')) {
    if (part != kWrapped) shown.append(shown.empty() ? "" : ".").append(part);
  }
  return shown;
}

}  // namespace torchtap::model
