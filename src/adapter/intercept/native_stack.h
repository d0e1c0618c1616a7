// Note [Inner calls]
// A mode must not see the calls that a kernel makes. When every operator is hooked, the hook turns
// the modes off around each kernel. When only some are, ATen's other kernels run without the hook,
// which is why they cost nothing. A call that a mode wants then unwinds the C++ stack, as far as
// the stack lies in torch's own libraries, and looks for a kernel there. Kernels outside ATen can
// be anywhere, even in Python, so they are always hooked.
//
// Another thread can hook every operator in the middle of this thread's kernel. So a call skips the
// unwinding only if every operator has been hooked without a break since its innermost scope began.
#pragma once

#include <vector>

#include "adapter/compat/torch_tables.h"

namespace torchtap::adapter {

// Whether the call of `op` that the hook is handling was made by an ATen kernel.
bool is_called_by_kernel(const c10::OperatorHandle& op);

// Whether the function at `caller` is on this thread's stack, nearer than any call of the function
// at `limit`.
bool is_called_by(uintptr_t caller, uintptr_t limit);

// The ATen operators whose calls enclose the stack frame of the object `local`, innermost first. An
// operator that was called boxed leaves no frame, and is missing.
std::vector<c10::OperatorHandle> enclosing_operators(const void* local);

}  // namespace torchtap::adapter
