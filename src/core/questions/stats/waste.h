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
#include "core/reader/call.h"
#include "core/reader/signature_cache.h"

namespace torchtap::questions {

enum class WasteKind : uint8_t { kNone, kRepeatedCast, kRepeatedCopy, kHostRead, kPromotion };

std::string_view waste_name(WasteKind kind);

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

  // The most time first.
  std::vector<Waste> rows() const;

 private:
  // What a signature alone says.
  struct Suspicion {
    WasteKind kind = WasteKind::kNone;
    uint64_t hash = 0;  // The same in every segment.
    std::vector<size_t> written;
  };

  struct Copy {
    uint64_t storage = 0;
    uint64_t time = 0;
    uint64_t source_hash = 0;
  };

  static Suspicion suspect(const Call& call);
  bool repeats(const Call& call, uint64_t signature);
  void note_write(const Call& call, const TensorRef& tensor);
  void count(const Call& call, WasteKind kind);

  SignatureCache<Suspicion> suspicions_;
  // Time is counted in calls.
  uint64_t now_ = 0;
  uint64_t last_unseen_write_ = 0;
  RecentMap<Copy> copies_{size_t{1} << 16};
  RecentMap<uint64_t> last_writes_{size_t{1} << 17};  // Of the storages that copies involve.
  std::map<std::tuple<WasteKind, std::optional<std::string>, uint32_t, std::string>, Waste> rows_;
  SignatureCache<Waste*> row_cache_;
};

}  // namespace torchtap::questions
