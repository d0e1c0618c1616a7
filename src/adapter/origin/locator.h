// Finds where in a Python program a call comes from. This header needs none of CPython's.
//
// Note [Frames without the GIL]
// Callbacks mostly run without the GIL, yet a thread's own frames cannot change while it is in one.
// So the locator hashes their positions, and the modules being called, and looks the hash up in a
// cache of its own. Only a stack that is new to it is described, under the GIL. Addresses can be
// reused, so an entry keeps weak references to the code and modules that it names. It looks at
// them again, which needs no GIL either, whenever any object that is watched has died.
#pragma once

#include <cstdint>
#include <memory>

#include "format/context.h"

namespace torchtap::adapter {

// Lives as long as the process.
struct alignas(64) Place {
  const Site* without_stack = nullptr;
  const Place* checkpoint = nullptr;  // Of the innermost call of checkpoint() around it.
  bool compiling = false;
  bool starts_backward = false;  // In torch.autograd's own code, on the way to the engine.
  bool in_closure = false;       // In the closure that an optimizer was handed.
  bool recomputed = false;
  Site site;
};

struct Question {
  enum class Within : uint8_t { kProgram, kCall, kNode };

  Text op;  // "aten::conv2d"
  bool stacks = false;
  // Within a call or an autograd node only the frames after `since` are new. Unless they say
  // otherwise, the answer is `base`.
  Within within = Within::kProgram;
  const void* since = nullptr;
  const Place* base = nullptr;
};

// One for each thread. It is never destroyed, which would take the GIL.
class Locator {
 public:
  Locator();
  Locator(const Locator&) = delete;
  Locator& operator=(const Locator&) = delete;
  ~Locator();

  // The innermost Python frame of this thread, or null.
  static const void* top_frame();

  // It may wait for the GIL, so no lock may be held. It runs no Python code.
  const Place* locate(const void* top, const Question& question);

 private:
  struct Cache;

  std::unique_ptr<Cache> cache_;
};

// The rank in torch.distributed's default group as of the first collective, or -1.
int64_t distributed_rank();

// Runs the handler of `run --stop-on-nan`, if this is a Python thread, and has the exception that
// it returns raised at the thread's next bytecode. No lock may be held.
bool sound_alarm();

}  // namespace torchtap::adapter
