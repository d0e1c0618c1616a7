// Finds the *origin* of a call: the API function, module, file and line that it comes from.
// python/frames/ implements this header for Python programs, and libtorch/ for the others.
//
// Note [Frames without the GIL]
// Callbacks mostly run without the GIL, but a thread's own Python frames cannot change while it is
// in a callback. So the locator hashes the frames' instruction pointers and the modules being
// called, and looks the hash up in a per-thread cache. Only on a miss does it take the GIL to
// describe the stack. Addresses can be reused, so a cache entry keeps weak references to its code
// objects and modules. Whenever any watched object has been freed, the entry checks its references
// again, which needs no GIL either.
#pragma once

#include <cstdint>
#include <memory>

#include "format/context.h"

namespace torchtap::adapter {

// An origin, with the other facts that the Python stack shows. Lives as long as the process.
struct alignas(64) CallOrigin {
  const OriginRecord* without_stack = nullptr;
  // The origin of the innermost enclosing call of checkpoint().
  const CallOrigin* checkpoint = nullptr;
  bool compiling = false;
  bool starts_backward = false;  // In backward() or grad(), before they enter the autograd engine.
  bool in_closure = false;       // In the closure that was passed to an optimizer's step().
  bool recomputed = false;
  uint8_t mode = 0;  // kContextTraining, kContextEvaluating, or 0 if unknown or outside a module.
  OriginRecord record;
};

struct OriginQuery {
  enum class Within : uint8_t { kProgram, kCall, kNode };

  Text op;  // "aten::conv2d"
  bool stacks = false;
  // Within another call or an autograd node, only the frames entered after `since` are examined.
  // Whatever they do not determine is taken from `base`.
  Within within = Within::kProgram;
  const void* since = nullptr;
  const CallOrigin* base = nullptr;
};

// One per thread. Do not destroy it: releasing its weak references would need the GIL.
class Locator {
 public:
  Locator();
  ~Locator();

  // The innermost Python frame of this thread, or null.
  static const void* top_frame();

  // May wait for the GIL, so the caller must hold no lock. It runs no Python code.
  const CallOrigin* locate(const void* top, const OriginQuery& query);

  // The memory in which locate() last found a stack, for prefetching.
  const void* last_lookup() const { return last_lookup_; }

 private:
  struct Cache;

  std::unique_ptr<Cache> cache_;
  const void* last_lookup_ = nullptr;
};

// The rank in torch.distributed's default group as of the first collective, or -1.
int64_t distributed_rank();

// Runs the handler of `run --stop-on-nan`, and schedules the exception that the handler returns for
// the thread's next bytecode. Returns false if this is not a Python thread. The caller must hold no
// lock.
bool run_alarm_handler();

}  // namespace torchtap::adapter
