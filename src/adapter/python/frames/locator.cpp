#include "adapter/compat/cpython.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>
#include <vector>

#include "adapter/compat/torch_names.h"
#include "adapter/origin/locator.h"
#include "adapter/python/frames/describe.h"
#include "adapter/python/frames/loaded_torch.h"
#include "adapter/python/frames/module_index.h"
#include "adapter/python/frames/process.h"
#include "base/words.h"

namespace torchtap::adapter {

// An open table of stacks. It starts afresh when full, as recursion can make stacks without end.
struct Locator::Cache {
  static constexpr size_t kMostSlots = size_t{1} << 17;

  struct Grounds {
    uint64_t epoch = 0;
    std::vector<WeakRef> witnesses;
  };
  struct alignas(64) Slot {
    uint64_t key = 0;
    const Place* place = nullptr;
    uint64_t checked_at = 0;  // What changes() gave when the grounds last held.
    std::unique_ptr<Grounds> grounds;
    // What came after it last time. Kernels evict these from the processor's caches, and programs
    // repeat themselves, so they are fetched a call ahead. The pointers are never followed.
    const void* next_slot = nullptr;
    const void* next_place = nullptr;
  };

  const Place* use(Slot& slot) {
    previous->next_slot = &slot;
    previous->next_place = slot.place;
    previous = &slot;
    __builtin_prefetch(slot.next_slot);
    __builtin_prefetch(slot.next_place);
    return slot.place;
  }

  static uint64_t changes() { return ModuleIndex::epoch() + WeakRef::deaths(); }

  [[gnu::noinline]] static bool still_holds(Slot& slot) {
    const uint64_t now = changes();
    if (slot.grounds->epoch != ModuleIndex::epoch() ||
        !std::ranges::all_of(slot.grounds->witnesses, &WeakRef::alive)) {
      return false;
    }
    slot.checked_at = now;
    return true;
  }

  Slot& slot_of(uint64_t key) {
    for (size_t index = key >> 32;; ++index) {
      Slot& slot = slots[index & (slots.size() - 1)];
      if (slot.key == key || slot.place == nullptr) return slot;
    }
  }

  [[gnu::noinline]] const Place* add(uint64_t key, RawFrame* top, const Question& question) {
    if (is_finalizing()) return without_python(question);
    const QuietGil gil;
    if (is_torch_name("distributed.namespace", question.op.view)) learn_rank();
    Slot added{key, nullptr, changes(), std::make_unique<Grounds>()};
    added.place = describe(top, question, added.grounds->witnesses);
    added.grounds->epoch = ModuleIndex::epoch();

    if (2 * ++used > slots.size()) {
      const bool grows = slots.size() < kMostSlots;
      used = 1;
      previous = &no_slot;
      for (Slot& old : std::exchange(slots, std::vector<Slot>(slots.size() * (grows ? 2 : 1)))) {
        if (!grows || old.place == nullptr) continue;
        slot_of(old.key) = std::move(old);
        ++used;
      }
    }
    Slot& slot = slot_of(key);
    if (slot.place != nullptr) --used;
    slot = std::move(added);
    return use(slot);
  }

  [[gnu::noinline]] const Place* without_python(const Question& question) {
    if (question.base != nullptr) return question.base;
    const auto [found, added] = frameless.try_emplace(question.op.key);
    Place& place = found->second;
    if (added) {
      place.site.api = LoadedTorch::get().api_of(question.op);
      place.site.seal();
      place.without_stack = &place.site;
    }
    return &place;
  }

  std::vector<Slot> slots = std::vector<Slot>(256);
  size_t used = 0;
  Slot no_slot;
  Slot* previous = &no_slot;
  std::unordered_map<uint64_t, Place> frameless;
  const PyCodeObject* module_call = LoadedTorch::get().module_call;
};

Locator::Locator() : cache_(std::make_unique<Cache>()) {}

Locator::~Locator() = default;

const void* Locator::top_frame() {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  // Finalization frees the states of the other threads.
  return thread != nullptr && !is_finalizing() ? top_of(thread) : nullptr;
}

// See Note [Frames without the GIL].
const Place* Locator::locate(const void* top, const Question& question) {
  if (top == nullptr) return cache_->without_python(question);

  uint64_t key = mix(question.op.key + static_cast<uint64_t>(question.within),
                     reinterpret_cast<uintptr_t>(question.base) + (question.stacks ? 1 : 0));
  const auto add = [&key](uint64_t word) {
    key = (std::rotl(key, 29) ^ word) * 0x9e3779b97f4a7c15;
  };
  auto* const innermost = static_cast<RawFrame*>(const_cast<void*>(top));
  const PyCodeObject* const module_call = cache_->module_call;
  for (const RawFrame* frame = innermost; frame != nullptr && frame != question.since;
       frame = caller_of(frame)) {
    add(position_of(frame));
    if (code_of(frame) == module_call) add(reinterpret_cast<uintptr_t>(first_slot(frame)));
  }

  Cache::Slot& slot = cache_->slot_of(key);
  if (slot.place != nullptr && (slot.checked_at == Cache::changes() || Cache::still_holds(slot)))
      [[likely]] {
    return cache_->use(slot);
  }
  return cache_->add(key, innermost, question);
}

}  // namespace torchtap::adapter
