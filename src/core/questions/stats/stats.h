#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/questions/stats/totals.h"
#include "core/reader/signature_cache.h"

namespace torchtap::questions {

// The calls of one operator overload.
struct OpStats : CallTotals {
  std::string op;
  std::string overload;
  // Calls by the dtypes and shapes of their tensor arguments: "f32[2, 3], f32[3, 4]".
  std::map<std::string, uint64_t> shapes;
  uint64_t other_shapes = 0;  // Calls whose shapes there was no room to list.
  // Calls by each dtype among their tensor arguments and results.
  std::map<std::string, uint64_t> dtypes;
};

// Totals a trace by operator.
class Stats : public TotalsPass {
 public:
  Stats(const std::string& path, Level level, bool compiling = false)
      : TotalsPass(path, level, compiling) {}

  // Reads at most `budget` calls. False once the trace is used up.
  bool read(size_t budget);

  // The most self time first.
  std::vector<OpStats> rows() const;

 private:
  // The counters that the calls of one signature add to.
  struct Group {
    OpStats* row = nullptr;
    uint64_t* shape_calls = nullptr;
    uint64_t results_serial = 0;
    std::vector<uint64_t*> dtype_calls;  // For the arguments, and the results seen last.
  };

  Group group_of(const Call& call);
  static void find_dtypes(const Call& call, Group& group);

  std::map<std::string, OpStats> rows_;
  SignatureCache<Group> groups_;
  size_t shape_bytes_ = 0;
};

}  // namespace torchtap::questions
