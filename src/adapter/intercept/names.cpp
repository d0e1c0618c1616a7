#include "adapter/intercept/names.h"

#include <algorithm>
#include <vector>

#include "base/glob.h"
#include "base/op_match.h"

namespace torchtap::adapter {

OperatorPattern::OperatorPattern(std::string_view text)
    : text_(text), has_wildcards_(has_wildcards(text)) {}

bool OperatorPattern::matches(const c10::OperatorName& name) const {
  // A pattern is tried on thousands of operators, and this rules out most without allocating.
  const std::string_view base = without_namespace(name.name);
  if (!has_wildcards_ && text_.find(base) == std::string_view::npos) return false;
  return op_matches(text_, name.name, name.overload_name);
}

bool OperatorPattern::is_open_ended() const {
  return has_wildcards_ && text_.find("::") != std::string_view::npos &&
         !text_.starts_with("aten::");
}

void refuse_unknown_operator(std::string_view name) {
  TORCH_CHECK_VALUE(false, "there is no operator '", name,
                    "'; give a name such as 'aten::mm' or 'aten::add.Tensor', and first load the "
                    "library that defines the operator");
}

c10::OperatorHandle operator_named(std::string_view name) {
  const OpName parsed = parse_op_name(name);
  c10::OperatorName wanted(parsed.name, parsed.overload);
  if (wanted.overload_name == "default") wanted.overload_name.clear();
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  if (const auto found = dispatcher.findSchema(wanted)) return *found;

  std::vector<std::string> overloads;
  for (const c10::OperatorName& other : dispatcher.getAllOpNames()) {
    if (other.name == wanted.name && dispatcher.findSchema(other)) {
      overloads.push_back(c10::toString(other));
    }
  }
  std::ranges::sort(overloads);
  TORCH_CHECK_VALUE(overloads.empty(), "'", name, "' does not name a single overload of ",
                    wanted.name, "; choose from ", c10::Join(", ", overloads));
  refuse_unknown_operator(name);
}

}  // namespace torchtap::adapter
