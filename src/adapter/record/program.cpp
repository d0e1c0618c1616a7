#include "adapter/record/program.h"

#include <ATen/PythonTorchFunctionTLS.h>

#include "adapter/compat/autograd_internals.h"
#include "adapter/compat/torch_names.h"
#include "adapter/record/memory_log.h"
#include "adapter/record/observer.h"
#include "adapter/record/thread_recorder.h"
#include "format/values.h"

namespace torchtap::adapter {

NameId name_of(const at::Tensor& tensor) { return recorder_of_this_thread().name_of(tensor); }

void give_name(const at::Tensor& tensor, NameId name, bool apart) {
  recorder_of_this_thread().give_name(tensor, name, apart);
}

const at::Tensor* gradient_of(const at::Tensor& tensor) {
  const torch::autograd::AutogradMeta* meta = autograd_meta_of(*tensor.unsafeGetTensorImpl());
  return meta != nullptr && meta->grad_.defined() ? &meta->grad_ : nullptr;
}

bool is_subclass(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::Python);
}

bool has_grad_fn(const at::Tensor& tensor) {
  return grad_fn_of(*tensor.unsafeGetTensorImpl()) != nullptr;
}

bool have_same_shape(const at::Tensor& left, const at::Tensor& right) {
  const c10::TensorImpl& first = *left.unsafeGetTensorImpl();
  const c10::TensorImpl& second = *right.unsafeGetTensorImpl();
  return !first.has_symbolic_sizes_strides() && !second.has_symbolic_sizes_strides() &&
         first.sizes_default() == second.sizes_default();
}

const at::Tensor* tensor_saved_in(const void* saved_variable) {
  const at::Tensor& tensor = data_of(*static_cast<const SavedVariable*>(saved_variable));
  return tensor.defined() ? &tensor : nullptr;
}

using TorchFunctionState = at::impl::PythonTorchFunctionTLS;

NoTorchFunction::NoTorchFunction() : previous_(TorchFunctionState::get_disabled_state()) {
  TorchFunctionState::set_disabled_state(at::impl::ALL_DISABLED);
}

NoTorchFunction::~NoTorchFunction() {
  TorchFunctionState::set_disabled_state(
      static_cast<at::impl::TorchFunctionDisabledState>(previous_));
}

bool record_event(EventKind kind, std::string_view name, int64_t number,
                  std::span<const at::Tensor* const> tensors) {
  return recorder_of_this_thread().record_event(kind, name, number, tensors);
}

void graph_replayed() {
  forget_summaries();
  if (recording_period != 0) recorder_of_this_thread().mark_graph_replay();
}

bool records_memory() { return MemoryLog::is_on(); }

void storage_resized(void* storage) {
  recorder_of_this_thread().storage_resized(*static_cast<c10::StorageImpl*>(storage));
}

bool is_in_setup() { return Recording::any_in_setup(); }

void end_setup() { recorder_of_this_thread().end_setup(true); }

bool awaits_error() {
  const ThreadRecorder* thread = recorder_of_this_thread_if_any();
  return thread != nullptr && thread->awaits_error();
}

void record_error(std::string_view type, std::string_view message, bool in_backward) {
  WordBuffer note;
  note.push(is_torch_name("python.control_flow_exception", type) ? kErrorControlFlow : 0);
  put_text(note, Text::of(type).view);
  put_text(note, Text::of(message).view);
  recorder_of_this_thread().write_error(note.words(), false);
  if (!in_backward) return;
  for (ThreadRecorder* thread : all_recorders()) thread->write_error(note.words(), true);
}

}  // namespace torchtap::adapter
