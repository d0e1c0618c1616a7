#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "analysis/signature_cache.h"
#include "trace/reader.h"

namespace torchtap {

enum class GroupBy : uint8_t { kApi, kModule, kLine, kPhase };

struct GroupKey {
  std::optional<std::string> name;  // The api, module, file or phase, if the calls have one.
  uint32_t line = 0;
  std::optional<std::string> module_class;
  std::optional<std::string> root_class;

  auto operator<=>(const GroupKey&) const = default;
};

struct GroupStats {
  GroupKey key;
  uint64_t calls = 0;
  uint64_t raised = 0;
  uint64_t total_ns = 0;
  uint64_t self_ns = 0;
  std::map<std::string, uint64_t> ops;  // Calls by operator.
};

// Totals a trace by where its calls come from, in one pass.
class OriginStats {
 public:
  OriginStats(const std::string& path, Level level, GroupBy by, bool compiling)
      : reader_(path), level_(level), by_(by), compiling_(compiling) {}

  // Reads at most `budget` calls. False once the trace is used up.
  bool read(size_t budget);

  // The most self time first.
  std::vector<GroupStats> rows() const;

  const Reader& reader() const { return reader_; }

 private:
  struct Counters {
    GroupStats* row = nullptr;
    uint64_t* op_calls = nullptr;
  };

  Counters counters_of(const Call& call);

  Reader reader_;
  Level level_;
  GroupBy by_;
  bool compiling_;
  std::map<GroupKey, GroupStats> rows_;
  SignatureCache<Counters> counters_;
};

}  // namespace torchtap
