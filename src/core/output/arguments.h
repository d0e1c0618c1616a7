#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "core/reader/segment.h"

namespace torchtap::output {

struct ShownArgument {
  std::string_view keyword;  // Empty for a positional argument.
  Words value;
};

// The arguments that a TorchDispatchMode would receive: trailing defaults are dropped, and
// keyword-only ones are named, unless they are the default. No dropped argument holds a tensor.
std::vector<ShownArgument> shown_arguments(const Arguments& arguments);

}  // namespace torchtap::output
