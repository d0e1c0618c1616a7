// A *block* is one piece of memory, from its allocation to its free.
//
// There are two clocks. A *tick* counts memory events, so it orders even what happens within a
// call. A *position* counts the operator calls of a process.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "core/model/memory/sites.h"

namespace torchtap::model {

inline constexpr uint64_t kNever = UINT64_MAX;

enum class MemoryKind : uint8_t {
  kParameter,
  kBuffer,
  kGradient,
  kOptimizerState,
  kActivation,
  kInput,
  kTemporary,
  kOther,
};
inline constexpr auto kMemoryKindNames =
    std::to_array<std::string_view>({"parameter", "buffer", "gradient", "optimizer_state",
                                     "activation", "input", "temporary", "other"});

enum class MemorySource : uint8_t {
  kAllocated,
  kExisting,  // It is older than the recording, and so counts from its start.
  kExternal,  // Mapped, shared, pinned or NumPy's. It counts from its first use.
};
inline constexpr auto kMemorySourceNames =
    std::to_array<std::string_view>({"allocated", "existing", "external"});

// Why a block that is no weight, gradient or optimizer state has not been freed.
enum class Holding : uint8_t { kSaved, kSmallView, kUnused };
inline constexpr auto kHoldingNames = std::to_array<std::string_view>({"saved", "view", "unused"});

template <size_t kCount>
std::string_view name_in(const std::array<std::string_view, kCount>& names, auto value) {
  return names[static_cast<size_t>(value)];
}

// What is kept of a call.
struct CallFacts {
  CallKey key;
  uint64_t id = 0;
  uint64_t position = 0;
  uint64_t step = 0;
  uint64_t period = 0;  // Counts the steps and the calls of models of its process.
  uint64_t start_ns = 0;
  uint64_t end_ns = 0;
  const CallPlace* place = nullptr;
  Phase phase = Phase::kForward;
  bool recomputed = false;
  bool compiled = false;
  bool finished = true;
};
using KnownCall = std::shared_ptr<const CallFacts>;

// The total of some blocks.
struct Share {
  uint64_t bytes = 0;
  uint64_t count = 0;

  void add(uint64_t more) { *this = {bytes + more, count + 1}; }
};

struct MemoryPool;

// What a block is for may show only later in its life, so ask it once it has ended.
struct Block {
  MemoryPool* pool = nullptr;
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t born = 0;     // The tick at which the trace first tells of it.
  uint64_t counted = 0;  // The tick from which it counts.
  uint64_t died = kNever;
  std::vector<uint64_t> storages;  // The ids of those on it. None for a kernel's temporary.
  MemorySource source = MemorySource::kAllocated;
  bool reports_free = false;  // Otherwise it ends with its last storage.
  bool seen_late = false;     // It may be much older than `born`.
  uint32_t holders = 0;       // Its storages that have not been released.

  KnownCall made;  // For a block that was seen late, its first call.
  KnownCall last_use;
  KnownCall freed;  // The call before whose end it was freed. Null if it never was.
  uint64_t last_forward_position = 0;
  const TensorShape* shape = nullptr;  // Of its first tensor, or its first named one.

  std::optional<MemoryKind> role;  // One of the first four kinds.
  std::shared_ptr<const TensorName> name;
  int64_t name_offset = 0;
  bool has_other_names = false;
  bool from_model = false;  // It is computed by a module, or from something that is.
  bool feeds_model = false;
  bool casts_parameter = false;
  bool is_result = false;  // Of `made`.

  // The call whose node holds it longest, that node's name once it has run, and the position from
  // which it has outlived the node.
  const CallPlace* saved_by = nullptr;
  OptionalText node;
  uint64_t saved_until = kNever;

  // Of the tensors on it that are alive.
  uint32_t graphs = 0;
  uint32_t small_views = 0;
  uint64_t view_bytes = 0;  // Of the latest small view.
  KnownCall viewed;         // The call that made it.
  uint64_t views_since = 0;
  uint64_t views_until = 0;  // A position.
  uint64_t last_whole_use = 0;

  // For questions/memory/growth.cpp.
  struct Descent {
    uint8_t counted = 0;
    bool cut = false;
    uint32_t graph_steps = 0;
    uint32_t copies = 0;
    uint64_t graph_step = 0;
    uint64_t detached = 0;
  } descent;

  bool is_alive_at(uint64_t tick) const { return counted <= tick && tick < died; }
  bool is_saved_at(uint64_t position) const {
    return !role && saved_by != nullptr && position < saved_until;
  }
  // `end` is the last call of its process.
  MemoryKind kind_at(uint64_t position, const CallFacts& end) const;
  std::optional<Holding> holding_at(const CallFacts& now, const CallFacts& end) const;

  // For a named tensor, the module that it belongs to. Otherwise the one that made it.
  OptionalText module() const;
  // The operator that made it. Without --values, the kernels of a compiled region are no calls.
  OptionalText op() const;
  // The line that made it. Null if no recorded line has.
  const SourceLine* line() const { return seen_late ? nullptr : made->place->line; }
};

}  // namespace torchtap::model
