#include "registry.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <sstream>

namespace sim {
namespace {

const std::set<std::string>& lacking_names() {
  static const auto* const leaked = [] {
    auto* const names = new std::set<std::string>;
    const char* const listed = std::getenv("SIM_LACKS");
    std::istringstream text(listed == nullptr ? "" : listed);
    for (std::string name; std::getline(text, name, ',');) names->insert(name);
    return names;
  }();
  return *leaked;
}

// A misspelt switch would let a test pass without testing anything.
void check_is_operator(const char* variable, const std::string& name) {
  const size_t dot = std::min(name.find('.'), name.size());
  const c10::OperatorName parsed(name.substr(0, dot), name.substr(std::min(dot + 1, name.size())));
  TORCH_CHECK(c10::Dispatcher::singleton().findSchema(parsed), variable, " names '", name,
              "', which is not an operator; write it like aten::add.Tensor");
}

const char* wrong_name() {
  static const char* const name = std::getenv("SIM_WRONG");
  return name == nullptr ? "" : name;
}

void refuse(const c10::OperatorHandle& op, c10::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "sim lacks ", op.operator_name(), ", as SIM_LACKS asks");
}

}  // namespace

bool lacks(const std::string& name) { return lacking_names().contains(name); }

bool is_wrong(const std::string& name) { return name == wrong_name(); }

void implement(const std::string& name, torch::CppFunction kernel) {
  static auto* const library = new torch::Library(
      torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  static std::set<std::string> implemented;
  if (implemented.insert(name).second) library->impl(name.c_str(), std::move(kernel));
}

void register_lacking_operators() {
  if (!is_wrong("")) check_is_operator("SIM_WRONG", wrong_name());
  for (const std::string& name : lacking_names()) {
    if (name == "float64" || name == "statistics" || name == kSummaryOperator) continue;
    check_is_operator("SIM_LACKS", name);
    implement(name, torch::CppFunction::makeFromBoxedFunction<&refuse>());
  }
}

}  // namespace sim
