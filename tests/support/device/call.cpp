#include "call.h"

#include "host.h"
#include "tensors.h"

namespace sim {
namespace {

bool is_list_of_tensors(const c10::IValue& value) {
  return value.isTensorList() || value.isOptionalTensorList();
}

}  // namespace

c10::IValue map_tensors(const c10::IValue& value,
                        c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor() && value.toTensor().defined()) return replace(value.toTensor());
  if (!is_list_of_tensors(value)) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(map_tensors(item, replace));
  return list;
}

void collect_tensors(const c10::IValue& value, Tensors& tensors) {
  if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
  if (!is_list_of_tensors(value)) return;
  for (const c10::IValue& item : value.toListRef()) collect_tensors(item, tensors);
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

Call Call::on_host(c10::function_ref<at::Tensor(const at::Tensor&)> replace) const {
  const auto to_host = [&](const at::Tensor& tensor) {
    return is_on_device(tensor) ? replace(tensor) : snapshot(tensor);
  };
  Call host{op, {}};
  host.arguments.reserve(arguments.size());
  for (const c10::IValue& argument : arguments) {
    host.arguments.push_back(argument.isDevice() ? c10::Device(c10::kCPU)
                                                 : map_tensors(argument, to_host));
  }
  return host;
}

Tensors Call::written() const {
  Tensors tensors;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_written(op.schema().arguments()[i])) collect_tensors(arguments[i], tensors);
  }
  return tensors;
}

Tensors Call::created(const c10::Stack& results) const {
  Tensors tensors;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_written(op.schema().returns()[i])) collect_tensors(results[i], tensors);
  }
  return tensors;
}

c10::Stack Call::run() const {
  c10::Stack stack = arguments;
  op.callBoxed(stack);
  return stack;
}

}  // namespace sim
