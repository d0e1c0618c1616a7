#include "adapter/intercept/native_stack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unwind.h>

#include <charconv>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "adapter/intercept/hooks.h"

namespace torchtap::adapter {
namespace {

struct NativeFunction {
  bool in_torch = false;
  bool kernel = false;
  std::optional<c10::OperatorHandle> enters;  // Set if the function is at::_ops::NAME::call.
  // A kernel that returns no new tensor can be tail-called, and then leaves no frame of its own.
  bool hides_kernel = false;
};

// "add_Tensor" for the mangled name of at::_ops::add_Tensor::call.
std::string_view entered_operator(std::string_view symbol) {
  constexpr std::string_view kPrefix = torch_name("intercept.entry_prefix");
  if (!symbol.starts_with(kPrefix)) return {};
  size_t size = 0;
  const char* name = std::from_chars(symbol.data() + kPrefix.size(), symbol.end(), size).ptr;
  const std::string_view rest(name, symbol.end());
  return size < rest.size() && is_torch_name("intercept.entry_suffix", rest.substr(size))
             ? rest.substr(0, size)
             : "";
}

// Classifies the functions that unwinding meets, and caches the results. Never destroyed.
class NativeFunctions {
 public:
  static NativeFunctions& get() {
    static auto* const functions = new NativeFunctions();
    return *functions;
  }

  const NativeFunction& at(uintptr_t address) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto known = known_.find(address); known != known_.end()) return known->second;
    }
    // Outside `mutex_`, because dladdr takes the dynamic loader's lock.
    NativeFunction function = describe(address);
    const std::scoped_lock lock(mutex_);
    return known_.try_emplace(address, std::move(function)).first->second;
  }

 private:
  NativeFunctions() {
    for (const c10::OperatorHandle& op : defined_operators()) {
      const auto& [name, overload] = op.operator_name();
      if (!name.starts_with("aten::")) continue;
      const std::string base = name.substr(name.rfind(':') + 1);
      operators_.emplace(overload.empty() ? base : c10::str(base, "_", overload), op);
      for (const auto& [key, kernels] : registered_kernels(entry_of(op))) {
        if (!is_kernel_key(key)) continue;
        for (const auto& kernel : kernels) {
          for (const uintptr_t address : entry_points(kernel.kernel)) kernels_.insert(address);
        }
      }
    }
    const auto unlock = [] { get().mutex_.unlock(); };
    ::pthread_atfork([] { get().mutex_.lock(); }, unlock, unlock);
  }

  NativeFunction describe(uintptr_t address) const {
    NativeFunction function;
    Dl_info info{};
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (::dladdr(reinterpret_cast<void*>(address), &info) == 0 || info.dli_fname == nullptr) {
      return function;
    }
    std::string_view library = info.dli_fname;
    library.remove_prefix(library.rfind('/') + 1);
    function.in_torch = library.starts_with("libtorch_") && !library.starts_with("libtorch_python");
    function.kernel = kernels_.contains(address);
    if (info.dli_sname == nullptr) return function;
    const auto found = operators_.find(std::string(entered_operator(info.dli_sname)));
    if (found != operators_.end()) {
      const c10::OperatorHandle& op = found->second;
      function.enters = op;
      function.hides_kernel = (op.schema().is_mutable() || op.schema().returns().empty()) &&
                              !computed_kernel(entry_of(op), c10::DispatchKey::CPU).composite;
    }
    return function;
  }

  std::unordered_map<std::string, c10::OperatorHandle> operators_;
  std::unordered_set<uintptr_t> kernels_;
  std::mutex mutex_;
  std::unordered_map<uintptr_t, NativeFunction> known_;
};

// Visits the functions on this thread's stack, the innermost first, with the address of each one's
// frame, while `visit` returns true.
template <typename Visit>
void walk_native_stack(Visit visit) {
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* state) {
        const NativeFunction& function = NativeFunctions::get().at(_Unwind_GetRegionStart(context));
        return (*static_cast<Visit*>(state))(function, _Unwind_GetCFA(context)) ? _URC_NO_REASON
                                                                                : _URC_END_OF_STACK;
      },
      &visit);
}

}  // namespace

bool is_called_by_kernel(const c10::OperatorHandle& op) {
  bool reached_torch = false;
  bool past_own_entry = false;
  bool found = false;
  size_t frames_outside = 0;
  walk_native_stack([&](const NativeFunction& function, uintptr_t /*frame*/) {
    // The hook's own frames come first. A boxed call may have no frame in torch at all.
    constexpr size_t kMaxOwnFrames = 16;
    if (!function.in_torch) return !reached_torch && ++frames_outside < kMaxOwnFrames;
    reached_torch = true;
    if (function.enters == op && !std::exchange(past_own_entry, true)) return true;
    found = function.kernel || function.hides_kernel;
    return !found;
  });
  return found;
}

bool is_called_by(uintptr_t caller, uintptr_t limit) {
  struct Search {
    uintptr_t caller;
    uintptr_t limit;
    uintptr_t reached = 0;
  } search{caller, limit};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* state) {
        auto& [wanted, last, reached] = *static_cast<Search*>(state);
        reached = _Unwind_GetRegionStart(context);
        return reached == wanted || reached == last ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &search);
  return search.reached == caller;
}

std::vector<c10::OperatorHandle> enclosing_operators(const void* local) {
  std::vector<c10::OperatorHandle> operators;
  walk_native_stack([&](const NativeFunction& function, uintptr_t frame) {
    if (function.enters && frame > reinterpret_cast<uintptr_t>(local)) {
      operators.push_back(*function.enters);
    }
    return true;
  });
  return operators;
}

}  // namespace torchtap::adapter
