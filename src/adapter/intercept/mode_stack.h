// Note [The mode stack]
// A thread's stack of modes is an immutable linked list of frames. Its head is kept in torch's
// ThreadLocalDebugInfo, which autograd and at::launch copy to their worker threads. A scope that
// ends only marks its frame as ended, so scopes can end in any order and on any thread. The
// *cursor* says how far down the list the current call has come. It is a plain thread-local, which
// is cheap to move.
#pragma once

#include <atomic>
#include <memory>

#include "adapter/intercept/hooks.h"
#include "torchtap/mode.h"

namespace torchtap::adapter {

struct ModeFrame final : c10::DebugInfoBase, std::enable_shared_from_this<ModeFrame> {
  bool wants(const HookedOperator& op) const {
    return !ended.load(std::memory_order_relaxed) && (selection == nullptr || selection->has(op));
  }

  std::shared_ptr<Mode> mode;
  std::shared_ptr<const OperatorSet> selection;
  std::shared_ptr<ModeFrame> below;  // The next frame to be offered a call.
  // The head before this frame was pushed. It differs from `below` for a scope inside a handler.
  std::shared_ptr<ModeFrame> previous;
  const uint64_t period = all_hooked_period();  // When the scope began: see Note [Inner calls].
  std::atomic<bool> ended = false;
};

struct ModeCursor {
  ModeFrame* head = nullptr;
  ModeFrame* first = nullptr;  // The first frame that a call is offered to.

  static ModeCursor current();
};

// While this object lives, calls are first offered to `cursor.first`, unless a new scope has
// changed the head.
class MovedCursor {
 public:
  explicit MovedCursor(ModeCursor cursor);
  MovedCursor(const MovedCursor&) = delete;
  MovedCursor& operator=(const MovedCursor&) = delete;
  ~MovedCursor();

 private:
  ModeCursor saved_;
};

// Permanently puts a mode for all operators below the stack of every thread.
void enter_for_process(std::shared_ptr<Mode> mode);

}  // namespace torchtap::adapter
