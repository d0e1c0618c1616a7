// Calls of the kernels that bypass the dispatcher: Inductor's, and Triton's. They are recorded only
// with --values. Like program.h, this includes none of torch's headers.
#pragma once

#include <span>
#include <string>
#include <variant>

#include "adapter/record/use.h"

namespace at {
class Tensor;
}

namespace torchtap::adapter {

struct KernelParameter {
  std::string name;
  Use use = Use::kRead;
};

// The made-up operator of a kernel. It lives as long as the process.
struct KernelOperator;

// For `declared`, see OperatorTraits::reads_only_declared. Needs the GIL.
const KernelOperator& define_kernel(const std::string& name,
                                    std::span<const KernelParameter> parameters, bool declared);

// A string is the type of an argument of any other kind.
using KernelArgument =
    std::variant<std::monostate, const at::Tensor*, bool, int64_t, double, const char*>;

// Whether a kernel that this thread launched now would be recorded.
bool records_kernels();

// Whether this thread is launching a kernel that is being recorded, and whose writes are known.
bool launches_declared_kernel();

class ThreadRecorder;

// Records a launch while it lives. The calls that the launch makes are not recorded.
class KernelCall {
 public:
  KernelCall(const KernelOperator& op, std::span<const KernelArgument> arguments);
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;
  ~KernelCall();

  void set_raised() { raised_ = true; }

 private:
  const KernelOperator& op_;
  ThreadRecorder& thread_;
  bool raised_ = false;
};

}  // namespace torchtap::adapter
