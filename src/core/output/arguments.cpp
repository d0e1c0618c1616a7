#include "core/output/arguments.h"

#include <algorithm>

#include "core/reader/value_reader.h"

namespace torchtap::output {

std::vector<ShownArgument> shown_arguments(const Arguments& arguments) {
  std::vector<ShownArgument> positional;
  std::vector<ShownArgument> keywords;
  positional.reserve(arguments.value_count);
  size_t needed = 0;
  ValueReader reader(arguments.values);
  for (const Parameter& parameter : arguments.op->parameters) {
    size_t tensors = 0;
    const Words value = reader.skip(tensors);
    const bool is_default = std::ranges::equal(value, parameter.default_value);
    if ((parameter.flags & kParameterKeywordOnly) == 0 && keywords.empty()) {
      positional.push_back({{}, value});
      if (!is_default) needed = positional.size();
    } else if (!is_default) {
      keywords.push_back({parameter.name, value});
    }
  }
  positional.resize(needed);
  positional.insert(positional.end(), keywords.begin(), keywords.end());
  return positional;
}

}  // namespace torchtap::output
