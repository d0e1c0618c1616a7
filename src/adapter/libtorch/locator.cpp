// Origins in a program without Python. A call's origin is only the name of its outermost operator.
#include "adapter/origin/locator.h"

#include <unordered_map>

namespace torchtap::adapter {

struct Locator::Cache {
  std::unordered_map<uint64_t, CallOrigin> origins;
};

Locator::Locator() : cache_(std::make_unique<Cache>()) {}

Locator::~Locator() = default;

const void* Locator::top_frame() { return nullptr; }

const CallOrigin* Locator::locate(const void* /*top*/, const OriginQuery& query) {
  if (query.base != nullptr) return query.base;
  const auto [found, added] = cache_->origins.try_emplace(query.op.key);
  CallOrigin& origin = found->second;
  if (added) {
    origin.record.api = Text::intern(query.op.view);
    origin.record.compute_key();
    origin.without_stack = &origin.record;
  }
  return &origin;
}

int64_t distributed_rank() { return -1; }

bool run_alarm_handler() { return false; }

}  // namespace torchtap::adapter
