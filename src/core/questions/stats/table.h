// Totals of calls, with a row for each operator or origin.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/model/cost.h"
#include "core/questions/stats/tally.h"
#include "core/reader/signature_cache.h"

namespace torchtap::questions {

enum class GroupBy : uint8_t { kOp, kApi, kModule, kLine, kPhase, kClass, kStep };

struct GroupKey {
  std::optional<uint64_t> step;     // None for setup.
  std::optional<std::string> name;  // The operator, api, module, file and so on, if there is one.
  std::string overload;
  uint32_t line = 0;
  std::optional<std::string> module_class;
  std::optional<std::string> root_class;
  UserLine user;

  auto operator<=>(const GroupKey&) const = default;
};

struct StatsRow {
  GroupKey key;
  std::string label;  // The key as text shows it. Empty by operator, and without a name.
  uint64_t calls = 0;
  uint64_t raised = 0;
  uint64_t interrupted = 0;
  uint64_t total_ns = 0;
  uint64_t self_ns = 0;
  Cost cost;
  CallCounts errors;  // By type and message.

  // Only by operator.
  CallCounts shapes;          // By the types of the tensor arguments: "f32[2, 3], f32[3, 4]".
  uint64_t other_shapes = 0;  // Calls whose shapes there was no room to list.
  CallCounts dtypes;          // By each dtype among the tensor arguments and results.

  CallCounts ops;                 // Only by origin.
  std::vector<StatsRow> callers;  // By line: its share for each user's line, if there are several.
  size_t depth = 0;               // In a tree.

  // Adds the totals of another row of an origin.
  void add(const StatsRow& other);
};

class StatsTable {
 public:
  StatsTable(GroupBy by, Level level) : by_(by), level_(level) {}

  void add(const Call& call, const Cost& cost);

  // Steps are in their order, and other rows have the most self time first. By line, there is a
  // row for each pair of an innermost line and a user's line.
  std::vector<StatsRow> take_rows();

 private:
  struct Counters {
    StatsRow* row = nullptr;
    uint64_t* detail = nullptr;  // In the row's `shapes` or `ops`.
    uint64_t results_serial = 0;
    std::vector<uint64_t*> dtypes;  // For the arguments, and the results that were seen last.
  };

  uint64_t cache_key(const Call& call) const;
  Counters counters_of(const Call& call);
  static void find_dtypes(const Call& call, Counters& counters);

  GroupBy by_;
  Level level_;
  std::map<GroupKey, StatsRow> rows_;
  SignatureCache<Counters> counters_;
  size_t shape_bytes_ = 0;
};

// Makes one row of the rows that differ only in the user's line, which become its `callers`.
std::vector<StatsRow> join_callers(std::vector<StatsRow> rows);

}  // namespace torchtap::questions
