#include "adapter/python/program/exported_tensors.h"

#include "adapter/compat/torch_names.h"
#include "adapter/python/frames/loaded_torch.h"
#include "adapter/python/program/python_tensor.h"
#include "adapter/record/kernel_call.h"

namespace torchtap::adapter {
namespace {

bool is_recorded(PyObject* result) { return result != nullptr && recording_period != 0; }

void record_export(std::string_view destination, PyObject* object) {
  if (const at::Tensor* tensor = tensor_in(object)) {
    record_event(EventKind::kExported, destination, 0, {&tensor, 1});
  }
}

std::string_view function_of(RawFrame* frame) { return bytes_of(code_of(frame)->co_name); }
std::string_view file_of(RawFrame* frame) { return bytes_of(code_of(frame)->co_filename); }

// The first of `count` frames from `frame` outwards that passes `test`, or null.
template <typename Test>
RawFrame* find_frame(RawFrame* frame, int count, const Test& test) {
  for (frame = running_frame(frame); frame != nullptr && count > 0; --count) {
    if (test(frame)) return frame;
    frame = running_frame(caller_of(frame));
  }
  return nullptr;
}

}  // namespace

void after_numpy(PyObject* tensor, PyObject* result) {
  if (is_recorded(result)) record_export("numpy", tensor);
}

void after_to_dlpack(PyObject* tensor, PyObject* result) {
  if (is_recorded(result)) record_export("dlpack", tensor);
}

void after_untyped_storage(PyObject* tensor, PyObject* result) {
  if (!is_recorded(result)) return;
  RawFrame* reduce = find_frame(top_of(PyThreadState_Get()), 2, [](RawFrame* frame) {
    return is_torch_name("python.reduce_function", function_of(frame));
  });
  if (reduce == nullptr) return;
  // copy.copy() uses the same protocol, and keeps the tensor within torch.
  if (find_frame(reduce, 3, [](RawFrame* frame) { return file_of(frame).ends_with("/copy.py"); })) {
    return;
  }
  static const std::string save_file =
      LoadedTorch::get().torch_folder + std::string(torch_name("python.save_file"));
  const RawFrame* save =
      find_frame(reduce, INT_MAX, [](RawFrame* frame) { return file_of(frame) == save_file; });
  record_export(save != nullptr ? "torch.save" : "pickle", tensor);
}

void after_data_ptr(PyObject* tensor, PyObject* result) {
  if (!is_recorded(result) || launches_declared_kernel()) return;
  if (const at::Tensor* addressed = tensor_in(tensor)) expect_outside_write(*addressed);
  for (RawFrame* frame = running_frame(top_of(PyThreadState_Get()));
       frame != nullptr && file_of(frame).ends_with("/safetensors/torch.py");
       frame = running_frame(caller_of(frame))) {
    const std::string_view function = function_of(frame);
    if (function == "save" || function == "save_file") return record_export("safetensors", tensor);
  }
}

}  // namespace torchtap::adapter
