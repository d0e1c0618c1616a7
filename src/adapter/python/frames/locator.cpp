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
#include "adapter/python/frames/module_calls.h"
#include "adapter/python/frames/module_index.h"
#include "base/prefetch.h"
#include "base/words.h"

namespace torchtap::adapter {

// A hash table from stacks to origins. It is emptied when it reaches its largest size, because
// recursion can produce any number of stacks.
struct Locator::Cache {
  static constexpr size_t kMaxSlots = size_t{1} << 17;

  struct Validity {
    uint64_t epoch = 0;
    std::vector<WeakRef> dependencies;
  };
  struct alignas(64) Slot {
    uint64_t key = 0;
    const CallOrigin* origin = nullptr;
    uint64_t checked_at = 0;  // What changes() returned when `validity` was last checked.
    std::unique_ptr<Validity> validity;
    // The slot and origin that were used after this one last time. Programs repeat themselves, and
    // kernels evict these from the CPU's caches, so they are prefetched one call ahead. The
    // pointers are never dereferenced.
    const void* next_slot = nullptr;
    const void* next_origin = nullptr;
  };

  const CallOrigin* use(Slot& slot) {
    previous->next_slot = &slot;
    previous->next_origin = slot.origin;
    previous = &slot;
    prefetch(slot.next_slot);
    prefetch(slot.next_origin);
    return slot.origin;
  }

  static uint64_t changes() { return ModuleIndex::epoch() + WeakRef::deaths(); }

  [[gnu::noinline]] static bool is_still_valid(Slot& slot) {
    const uint64_t now = changes();
    if (slot.validity->epoch != ModuleIndex::epoch() ||
        !std::ranges::all_of(slot.validity->dependencies, &WeakRef::alive)) {
      return false;
    }
    slot.checked_at = now;
    return true;
  }

  Slot& slot_of(uint64_t key) {
    for (size_t index = key >> 32;; ++index) {
      Slot& slot = slots[index & (slots.size() - 1)];
      if (slot.key == key || slot.origin == nullptr) return slot;
    }
  }

  [[gnu::noinline]] const CallOrigin* add(uint64_t key, RawFrame* top, const OriginQuery& query) {
    if (is_finalizing()) return without_python(query);
    const QuietGil gil;
    if (is_torch_name("distributed.namespace", query.op.view)) learn_rank();
    Slot added{key, nullptr, changes(), std::make_unique<Validity>()};
    added.origin = describe(top, query, added.validity->dependencies);
    added.validity->epoch = ModuleIndex::epoch();

    if (2 * ++used > slots.size()) {
      const bool grows = slots.size() < kMaxSlots;
      used = 1;
      previous = &no_slot;
      for (Slot& old : std::exchange(slots, std::vector<Slot>(slots.size() * (grows ? 2 : 1)))) {
        if (!grows || old.origin == nullptr) continue;
        slot_of(old.key) = std::move(old);
        ++used;
      }
    }
    Slot& slot = slot_of(key);
    if (slot.origin != nullptr) --used;
    slot = std::move(added);
    return use(slot);
  }

  [[gnu::noinline]] const CallOrigin* without_python(const OriginQuery& query) {
    if (query.base != nullptr) return query.base;
    const auto [found, added] = frameless.try_emplace(query.op.key);
    CallOrigin& origin = found->second;
    if (added) {
      origin.record.api = LoadedTorch::get().api_of(query.op);
      origin.record.compute_key();
      origin.without_stack = &origin.record;
    }
    return &origin;
  }

  std::vector<Slot> slots = std::vector<Slot>(256);
  size_t used = 0;
  Slot no_slot;
  Slot* previous = &no_slot;
  std::unordered_map<uint64_t, CallOrigin> frameless;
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
const CallOrigin* Locator::locate(const void* top, const OriginQuery& query) {
  if (top == nullptr) return cache_->without_python(query);

  uint64_t key = mix(query.op.key + static_cast<uint64_t>(query.within),
                     reinterpret_cast<uintptr_t>(query.base) + (query.stacks ? 1 : 0));
  const auto add = [&key](uint64_t word) {
    key = (std::rotl(key, 29) ^ word) * 0x9e3779b97f4a7c15;
  };
  auto* const innermost = static_cast<RawFrame*>(const_cast<void*>(top));
  const PyCodeObject* const module_call = cache_->module_call;
  ModuleCallCursor calls;
  for (const RawFrame* frame = innermost; frame != nullptr && frame != query.since;
       frame = caller_of(frame)) {
    add(position_of(frame));
    if (code_of(frame) != module_call) continue;
    const PyObject* module = local_of(frame, 0);
    const ModuleCall* call = calls.next(module);
    // A temporary module has a new address each time, and does not affect the origin.
    if (call != nullptr && call->temporary) continue;
    add(reinterpret_cast<uintptr_t>(module) + (call != nullptr ? uint64_t{call->mode} << 48 : 0));
  }

  Cache::Slot& slot = cache_->slot_of(key);
  if (slot.origin != nullptr &&
      (slot.checked_at == Cache::changes() || Cache::is_still_valid(slot))) [[likely]] {
    return cache_->use(slot);
  }
  return cache_->add(key, innermost, query);
}

}  // namespace torchtap::adapter
