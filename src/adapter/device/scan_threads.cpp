#include "adapter/device/scan_threads.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>

#include "scan/idle_cores.h"

namespace torchtap::adapter {
namespace {

// From this size, starting as many threads as torch may use pays even if no core is idle yet.
constexpr uint64_t kRealsForBusyCores = uint64_t{1} << 22;

struct StartedPool {
  pid_t process = 0;
  int threads = 0;
};
constinit thread_local StartedPool started_pool;

// at::parallel_for is inline, and serial unless it is compiled for OpenMP. This is torch's own
// copy, in the stable C interface of torch 2.10 and later. Null before that.
auto* stable_parallel_for() {
  using Function = int32_t(int64_t begin, int64_t end, int64_t grain_size,
                           void (*work)(int64_t begin, int64_t end, void* context), void* context);
  static auto* const function =
      reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, "torch_parallel_for"));
  return function;
}

void run_on_torch_threads(unsigned threads, Task task) {
  const auto work = [](int64_t, int64_t, void* context) { (*static_cast<Task*>(context))(); };
  stable_parallel_for()(0, threads, 1, work, &task);
}

}  // namespace

void note_parallel_operator() {
  if (!at::in_parallel_region()) started_pool = {::getpid(), at::get_num_threads()};
}

bool has_noted_parallel_operator() {
  return started_pool.threads == at::get_num_threads() && started_pool.process == ::getpid();
}

Workers threads_for_scan(uint64_t reals) {
  if (reals < kMinSharedReals || at::in_parallel_region()) return {};
  if (started_pool.threads > 1 && has_noted_parallel_operator() &&
      stable_parallel_for() != nullptr) {
    return {static_cast<unsigned>(started_pool.threads), run_on_torch_threads};
  }
  if (reals < 2 * kRealsPerThread) return {};
  const int allowed = reals >= kRealsForBusyCores ? at::get_num_threads() : 1;
  return {std::max(static_cast<unsigned>(allowed), 1 + idle_cores())};
}

}  // namespace torchtap::adapter
