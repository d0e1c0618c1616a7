#include "adapter/origin/intercepted/call_origin.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "adapter/origin/node_origins.h"
#include "torchtap/tree.h"

namespace torchtap::adapter {
namespace {

using InterceptedNodes = NodeOrigins<size_t{1} << 18>;

// A Locator must not be destroyed, so a thread that ends leaves its Locator to the next thread.
class BorrowedLocator {
 public:
  BorrowedLocator() {
    const std::scoped_lock lock(mutex);
    if (idle().empty()) idle().push_back(new Locator());
    locator_ = idle().back();
    idle().pop_back();
  }
  BorrowedLocator(const BorrowedLocator&) = delete;
  BorrowedLocator& operator=(const BorrowedLocator&) = delete;
  ~BorrowedLocator() {
    const std::scoped_lock lock(mutex);
    idle().push_back(locator_);
  }

  Locator* operator->() const { return locator_; }

 private:
  static inline std::mutex mutex;
  static std::vector<Locator*>& idle() {
    static auto* const locators = new std::vector<Locator*>();  // Threads may outlive statics.
    return *locators;
  }

  Locator* locator_;
};

}  // namespace

uint64_t node_built_by(const Call& call) {
  static constinit thread_local uint64_t last_seen = 0;
  const uint64_t next = at::sequence_number::peek();
  if (next == std::exchange(last_seen, next) || !c10::GradMode::is_enabled() ||
      std::ranges::none_of(tensors_in(call.arguments()), &at::Tensor::requires_grad)) {
    return 0;
  }
  return node_key(at::RecordFunction::currentThreadId(), next - 1);
}

const CallOrigin* origin_of_call(std::string_view op, const void* top, uint64_t built_node) {
  thread_local const BorrowedLocator locator;
  const CallOrigin* origin = locator->locate(top, {Text::of(op)});
  // A module that runs with grad enabled during backward is being recomputed, and keeps its own
  // origin.
  if (const uint64_t node = running_node();
      node != 0 && !(c10::GradMode::is_enabled() && origin->record.module.key != 0)) {
    if (const CallOrigin* forward = InterceptedNodes::find(node).origin) origin = forward;
  }
  if (built_node != 0) InterceptedNodes::remember(built_node, {origin});
  return origin;
}

}  // namespace torchtap::adapter
