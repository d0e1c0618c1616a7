// Work that a program probably did not mean to do.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/recent_map.h"
#include "core/model/storage_versions.h"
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
  // Of the first call.
  std::optional<std::string> api;
  std::optional<std::string> module;
  std::string types;  // "f32[2, 3] -> bf16[2, 3]"
};

class WasteFinder {
 public:
  // Takes every call of a trace, whatever its level, in order.
  void see(const Call& call);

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
    uint64_t compiled_regions = 0;
    uint64_t source_hash = 0;
  };

  static Suspicion suspect(const Call& call);
  bool repeats(const Call& call, uint64_t signature);
  void note_writes(const Call& call);
  void count(const Call& call, WasteKind kind);

  SignatureCache<Suspicion> suspicions_;
  uint64_t compiled_regions_ = 1;  // Counts them, since each may write to anything unseen.
  RecentMap<Copy> copies_{size_t{1} << 16};
  StorageVersions<> writes_{size_t{1} << 17};  // Only of the storages that copies involve.
  std::map<std::tuple<WasteKind, std::optional<std::string>, uint32_t, std::string>, Waste> rows_;
  SignatureCache<Waste*> row_cache_;
};

}  // namespace torchtap::questions
