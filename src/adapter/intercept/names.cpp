#include "adapter/intercept/names.h"

#include <algorithm>
#include <vector>

#include "base/op_match.h"

namespace torchtap::adapter {

OperatorPattern::OperatorPattern(std::string_view text)
    : text_(text), wild_(text.find_first_of("*?[") != std::string_view::npos) {}

bool OperatorPattern::matches(const c10::OperatorName& name) const {
  const std::string_view base = std::string_view(name.name).substr(name.name.rfind(':') + 1);
  if (!wild_ && text_.find(base) == std::string_view::npos) return false;
  return op_matches(text_, name.name, name.overload_name);
}

bool OperatorPattern::is_open_ended() const {
  return wild_ && text_.find("::") != std::string_view::npos && !text_.starts_with("aten::");
}

void refuse_unknown_operator(std::string_view name) {
  TORCH_CHECK_VALUE(false, "there is no operator '", name,
                    "'; name one as 'aten::mm' or 'aten::add.Tensor', after loading the library "
                    "that defines it");
}

c10::OperatorHandle operator_named(std::string_view name) {
  std::string text(name);
  if (text.starts_with("torch.ops.")) text.erase(0, std::string_view("torch.ops.").size());
  if (text.find("::") == std::string::npos) {
    const size_t dot = text.find('.');
    text = dot == std::string::npos ? "aten::" + text : text.replace(dot, 1, "::");
  }
  const size_t dot = std::min(text.find('.'), text.size());
  c10::OperatorName wanted(text.substr(0, dot), text.substr(std::min(dot + 1, text.size())));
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
  TORCH_CHECK_VALUE(overloads.empty(), "'", name, "' is not one overload of ", wanted.name,
                    "; choose from ", c10::Join(", ", overloads));
  refuse_unknown_operator(name);
}

}  // namespace torchtap::adapter
