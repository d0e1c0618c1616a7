// Note [The mode stack]
// A thread's stack is a list of frames that never changes. Its head is kept in torch's
// ThreadLocalDebugInfo, which autograd and at::launch copy to the threads that work for this one. A
// scope that ends only marks its frame, so scopes can end in any order and on any thread. How far
// down the list the current call has come is a plain thread-local, which costs nothing to move.
#pragma once

#include <atomic>
#include <memory>

#include "adapter/intercept/hooks.h"
#include "torchtap/mode.h"

namespace torchtap::adapter {

struct ModeFrame final : c10::DebugInfoBase, std::enable_shared_from_this<ModeFrame> {
  bool wants(const Operator& op) const {
    return !ended.load(std::memory_order_relaxed) && (selection == nullptr || selection->has(op));
  }

  std::shared_ptr<Mode> mode;
  std::shared_ptr<const OperatorSet> selection;
  std::shared_ptr<ModeFrame> below;     // The next to be offered a call.
  std::shared_ptr<ModeFrame> previous;  // The head before this one. It differs inside a handler.
  const uint64_t period = all_hooked_period();  // When the scope began: see Note [Inner calls].
  std::atomic<bool> ended = false;
};

struct ModeCursor {
  ModeFrame* head = nullptr;
  ModeFrame* first = nullptr;  // The first frame that a call is offered to.

  static ModeCursor current();
};

// While it lives, and the head stays, calls begin at `cursor.first`.
class MovedCursor {
 public:
  explicit MovedCursor(ModeCursor cursor);
  MovedCursor(const MovedCursor&) = delete;
  MovedCursor& operator=(const MovedCursor&) = delete;
  ~MovedCursor();

 private:
  ModeCursor saved_;
};

// Puts a mode of all operators below the stack of every thread, for good.
void enter_for_process(std::shared_ptr<Mode> mode);

}  // namespace torchtap::adapter
