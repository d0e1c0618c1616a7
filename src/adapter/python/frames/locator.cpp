#include "adapter/compat/cpython.h"

#include <algorithm>
#include <bit>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "adapter/compat/torch_names.h"
#include "adapter/origin/locator.h"
#include "adapter/python/frames/describe.h"
#include "adapter/python/frames/loaded_torch.h"
#include "adapter/python/frames/module_calls.h"
#include "adapter/python/frames/module_index.h"
#include "base/words.h"

namespace torchtap::adapter {
namespace {

// Hashes the frames from `frame` out to `since`. `module_call` is the code that calls a module.
uint64_t hash_frames(const RawFrame* frame, const void* since, std::span<ModuleCall> calls,
                     const PyCodeObject* module_call) {
  uint64_t key = 0;
  const auto add = [&key](uint64_t word) {
    key = (std::rotl(key, 29) ^ word) * 0x9e3779b97f4a7c15;
  };
  const void* const end = since == nullptr && !calls.empty() ? calls.back().caller : since;
  ModuleCallCursor cursor(calls);
  for (; frame != nullptr && frame != end; frame = caller_of(frame)) {
    add(position_of(frame));
    if (code_of(frame) != module_call) continue;
    const PyObject* module = local_of(frame, 0);
    const ModuleCall* call = cursor.next(module);
    // A temporary module has a new address each time, and does not affect the origin.
    if (call != nullptr && call->temporary) continue;
    add(reinterpret_cast<uintptr_t>(module) + (call != nullptr ? uint64_t{call->mode} << 48 : 0));
  }
  if (frame == nullptr || frame == since) return key;
  uint64_t& callers_key = calls.back().callers_key;
  if (callers_key == 0) {
    callers_key = hash_frames(frame, nullptr, calls.first(calls.size() - 1), module_call) | 1;
  }
  add(callers_key);
  return key;
}

}  // namespace

// A hash table from stacks to origins. It is emptied when it reaches its largest size, because
// recursion can produce any number of stacks.
struct Locator::Cache {
  static constexpr size_t kMaxSlots = size_t{1} << 17;

  struct Validity {
    uint64_t epoch = 0;
    std::vector<WeakRef> dependencies;
  };
  struct alignas(32) Slot {
    uint64_t key = 0;
    const CallOrigin* origin = nullptr;
    uint64_t checked_at = 0;  // What changes() returned when `validity` was last checked.
    std::unique_ptr<Validity> validity;
  };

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
      for (Slot& old : std::exchange(slots, std::vector<Slot>(slots.size() * (grows ? 2 : 1)))) {
        if (!grows || old.origin == nullptr) continue;
        slot_of(old.key) = std::move(old);
        ++used;
      }
    }
    Slot& slot = slot_of(key);
    if (slot.origin != nullptr) --used;
    slot = std::move(added);
    return slot.origin;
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

  auto* const innermost = static_cast<RawFrame*>(const_cast<void*>(top));
  const uint64_t key = mix(hash_frames(innermost, query.since, module_calls(), cache_->module_call),
                           mix(query.op.key + static_cast<uint64_t>(query.within),
                               reinterpret_cast<uintptr_t>(query.base) + (query.stacks ? 1 : 0)));
  Cache::Slot& slot = cache_->slot_of(key);
  last_lookup_ = &slot;
  if (slot.origin != nullptr &&
      (slot.checked_at == Cache::changes() || Cache::is_still_valid(slot))) [[likely]] {
    return slot.origin;
  }
  return cache_->add(key, innermost, query);
}

}  // namespace torchtap::adapter
