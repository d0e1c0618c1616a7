// The `original` that a Python override receives. Everything needs the GIL.
#pragma once

#include "adapter/python/handlers/convert.h"

namespace torchtap::adapter {

// Python can keep the object after the call, so the destructor invalidates it.
class Original {
 public:
  // The kernel runs with `torch_function`, the thread's state from before the override.
  Original(const Call& call, at::impl::TorchFunctionDisabledState torch_function);
  Original(const Original&) = delete;
  Original& operator=(const Original&) = delete;
  ~Original();

  const py::object& object() const { return object_; }
  // Those of the last run.
  const KernelResults& results() const { return results_; }

 private:
  struct Object;

  const Call* call_;
  at::impl::TorchFunctionDisabledState torch_function_;
  unsigned long thread_;
  KernelResults results_;
  py::object object_;
};

}  // namespace torchtap::adapter
