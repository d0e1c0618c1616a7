// The boundary between the recorder and python/program/, which watches what a Python program does
// outside the dispatcher. It includes none of torch's headers, so that folder compiles quickly.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "format/tensor_names.h"

namespace at {
class Tensor;
}

namespace torchtap::adapter {

// A member of an autograd node that holds a SavedVariable, or a vector of them.
struct SavedSlot {
  uint32_t offset;
  bool list;
};

enum class SlotSearch : uint8_t {
  kComplete,
  kPartial,  // This node does not show all slots of its class, as when a list in it is empty.
  kFailed,   // Python does not know the class, as for the nodes of `_foreach_` operators.
};

// What a step of an optimizer may do, and so which functions of Program must be called for it.
struct OptimizerStep {
  bool changes_state = false;  // end_optimizer_step()
  bool adds_state = false;     // name_new_optimizer_state(), before each call.
};

// What the recorder asks of Python. These take the GIL, so their caller must hold no lock.
class Program {
 public:
  // Null in a program without Python.
  static inline constinit Program* instance = nullptr;

  // A call has raised on this thread. Calls record_error() when the exception reaches Python.
  virtual void await_exception() = 0;

  // These three are for the optimizer whose step() this thread is in.
  virtual OptimizerStep begin_optimizer_step() = 0;
  virtual void name_new_optimizer_state() = 0;
  virtual void end_optimizer_step() = 0;

  // Finds the slots of the class of `node`.
  virtual SlotSearch find_saved_slots(const void* node, std::string_view name,
                                      std::vector<SavedSlot>& slots) = 0;

 protected:
  ~Program() = default;
};

// The rest is what Python tells the recorder, for the calling thread. Nothing here throws, runs
// Python code or waits for the GIL, except that summarising an event's tensors may do the last.

// 0 while no call is being recorded. It is a new number whenever a recording or a window starts.
inline constinit std::atomic<uint64_t> recording_period = 0;
// Increases when a recording starts and no other is active. All names have been forgotten by then,
// so models and optimizers are numbered from 0 again.
inline constinit std::atomic<uint64_t> fresh_starts = 0;

NameId name_of(const at::Tensor& tensor);
// With `apart`, other tensors that have the same memory and shape keep their name.
void give_name(const at::Tensor& tensor, NameId name, bool apart = false);
// A parameter's name is followed by the name of its gradient.
constexpr NameId gradient_name(NameId parameter) { return parameter != 0 ? parameter + 1 : 0; }

const at::Tensor* gradient_of(const at::Tensor& tensor);  // Null if it has none.
bool is_subclass(const at::Tensor& tensor);               // Whether it has __torch_dispatch__.
bool has_grad_fn(const at::Tensor& tensor);
bool have_same_shape(const at::Tensor& left, const at::Tensor& right);
// The tensor in a SavedVariable. Null if there is none, or if a hook has packed it.
const at::Tensor* tensor_saved_in(const void* saved_variable);

// Something that the recorder cannot see may write any memory, as a CUDA graph does, or that of one
// tensor, as a Triton kernel does. On the host a sample of the memory usually shows such a write.
void forget_summaries();
void graph_replayed();
void expect_outside_write(const at::Tensor& tensor);

// The program has resized the StorageImpl at this address without a call, as FSDP does.
bool records_memory();
void storage_resized(void* storage);

// Within its scope, attributes of tensors can be read without calling __torch_function__.
class NoTorchFunction {
 public:
  NoTorchFunction();
  NoTorchFunction(const NoTorchFunction&) = delete;
  NoTorchFunction& operator=(const NoTorchFunction&) = delete;
  ~NoTorchFunction();

 private:
  int previous_;
};

// Returns false if the event cannot be written now, because the thread is inside a call.
bool record_event(EventKind kind, std::string_view name, int64_t number,
                  std::span<const at::Tensor* const> tensors);

// Whether a recording has yet to see the first call of a model, and the notice of that call.
bool is_in_setup();
void end_setup();

// Says why the calls that have just raised did so. With `in_backward`, they may have been on one of
// autograd's threads.
bool awaits_error();
void record_error(std::string_view type, std::string_view message, bool in_backward);

}  // namespace torchtap::adapter
