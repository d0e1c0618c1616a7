// Work that a program probably did not mean to do.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "base/recent_map.h"
#include "core/model/storage_versions.h"
#include "core/questions/stats/tally.h"
#include "core/reader/call.h"
#include "core/reader/signature_cache.h"

namespace torchtap::questions {

enum class WasteKind : uint8_t { kNone, kRepeatedCast, kRepeatedCopy, kHostRead, kPromotion };

// The calls of one kind and operator on one line.
struct Waste {
  WasteKind kind = WasteKind::kNone;
  std::optional<std::string> file;
  uint32_t line = 0;
  std::string op;
  std::string overload;
  uint64_t calls = 0;
  uint64_t total_ns = 0;
  uint64_t bytes = 0;
  CallCounts tensors;  // By the name of the first argument that has one.
  // Of the first call.
  std::optional<std::string> api;
  std::optional<std::string> module;
  std::string types;  // "f32[2, 3] -> bf16[2, 3]"
  UserLine user;
  std::string label;           // Its lines, as text shows them.
  std::vector<Waste> callers;  // Its share for each user's line, if there are several.
};

class WasteFinder {
 public:
  // Takes every call of a trace, whatever its level, in order.
  WasteKind judge(const Call& call);

  void count(const Call& call, WasteKind kind);

  // Sorted by time, the most first.
  std::vector<Waste> rows() const;

 private:
  // What can be told from a call's signature alone.
  struct Suspicion {
    WasteKind kind = WasteKind::kNone;
    uint64_t hash = 0;  // The same in every segment.
  };

  struct Copy {
    Memory result;
    uint64_t time = 0;  // On the clock of `writes_`.
    uint64_t gaps = 0;
    uint64_t source_hash = 0;
  };

  using LineKey =
      std::tuple<WasteKind, std::optional<std::string>, uint32_t, std::string, std::string>;

  static LineKey line_key(const Waste& row) {
    return {row.kind, row.file, row.line, row.op, row.overload};
  }
  Waste* row_of(const Call& call, WasteKind kind);
  static Suspicion suspect(const Call& call);
  bool repeats(const Call& call, uint64_t signature);
  void note_writes(const Call& call);
  void note_step(const Call& call);

  SignatureCache<Suspicion> suspicions_;
  // Counts compiled regions and unrecorded steps, since each may write to anything unseen.
  uint64_t gaps_ = 1;
  std::unordered_map<uint64_t, uint64_t> steps_;  // By process, the latest that made a copy.
  RecentMap<Copy> copies_{size_t{1} << 16};
  StorageVersions<> writes_{size_t{1} << 17};  // Only of the storages that copies involve.
  std::deque<Waste> rows_;  // One for each user's line too, in the order of their first calls.
  std::map<std::pair<LineKey, UserLine>, Waste*> rows_by_key_;
  SignatureCache<Waste*> row_cache_;
};

}  // namespace torchtap::questions
