#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "core/questions/stats/totals.h"
#include "core/reader/signature_cache.h"

namespace torchtap::questions {

enum class GroupBy : uint8_t { kApi, kModule, kLine, kPhase };

struct GroupKey {
  std::optional<std::string> name;  // The api, module, file or phase, if the calls have one.
  uint32_t line = 0;
  std::optional<std::string> module_class;
  std::optional<std::string> root_class;

  auto operator<=>(const GroupKey&) const = default;
};

struct GroupStats : CallTotals {
  GroupKey key;
  std::map<std::string, uint64_t> ops;  // Calls by operator.
};

// Totals a trace by where its calls come from.
class OriginStats : public TotalsPass {
 public:
  OriginStats(const std::string& path, Level level, GroupBy by, bool compiling)
      : TotalsPass(path, level, compiling), by_(by) {}

  // Reads at most `budget` calls. False once the trace is used up.
  bool read(size_t budget);

  // The most self time first.
  std::vector<GroupStats> rows() const;

 private:
  struct Counters {
    GroupStats* row = nullptr;
    uint64_t* op_calls = nullptr;
  };

  Counters counters_of(const Call& call);

  GroupBy by_;
  std::map<GroupKey, GroupStats> rows_;
  SignatureCache<Counters> counters_;
};

}  // namespace torchtap::questions
