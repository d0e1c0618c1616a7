#include "analysis/op_pattern.h"

#include <fnmatch.h>

namespace torchtap {

OpPattern::OpPattern(std::string_view pattern) {
  constexpr std::string_view kPythonPrefix = "torch.ops.";
  if (pattern.starts_with(kPythonPrefix)) pattern.remove_prefix(kPythonPrefix.size());
  pattern_ = dotted(pattern);
}

bool OpPattern::matches(const Operator& op) const {
  const std::string& full = op.dotted_name;
  const std::string name = dotted(op.name);
  const size_t base = name.find('.') + 1;
  const auto fits = [this](const char* text) { return ::fnmatch(pattern_.c_str(), text, 0) == 0; };
  if (fits(name.c_str()) || fits(name.c_str() + base)) return true;
  // Overloads count only if the pattern can name one: `*default*` should not match everything.
  return pattern_.find('.') != std::string::npos &&
         (fits(full.c_str()) || fits(full.c_str() + base));
}

}  // namespace torchtap
