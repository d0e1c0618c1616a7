// Origins in a program that has no Python: a call is known by its outermost operator alone.
#include "adapter/origin/locator.h"

#include <unordered_map>

namespace torchtap::adapter {

struct Locator::Cache {
  std::unordered_map<uint64_t, Place> places;
};

Locator::Locator() : cache_(std::make_unique<Cache>()) {}

Locator::~Locator() = default;

const void* Locator::top_frame() { return nullptr; }

const Place* Locator::locate(const void* /*top*/, const Question& question) {
  if (question.base != nullptr) return question.base;
  const auto [found, added] = cache_->places.try_emplace(question.op.key);
  Place& place = found->second;
  if (added) {
    place.site.api = Text::intern(question.op.view);
    place.site.seal();
    place.without_stack = &place.site;
  }
  return &place;
}

int64_t distributed_rank() { return -1; }

bool sound_alarm() { return false; }

}  // namespace torchtap::adapter
