// What the ways of totalling a trace share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/model/cost_meter.h"
#include "core/questions/stats/waste.h"
#include "core/reader/reader.h"

namespace torchtap::questions {

struct CallTotals {
  uint64_t calls = 0;
  uint64_t raised = 0;
  uint64_t total_ns = 0;
  uint64_t self_ns = 0;
  Cost cost;
};

// One pass over a trace, in bounded memory.
class TotalsPass {
 public:
  TotalsPass(const std::string& path, Level level, bool compiling)
      : reader_(path), level_(level), compiling_(compiling), costs_(level) {}

  const Reader& reader() const { return reader_; }
  const WasteFinder& waste() const { return waste_; }

 protected:
  // Reads at most `budget` calls, and adds each of the level to the totals that `row_of` gives.
  // False once the trace is used up.
  template <typename RowOf>
  bool add_up(size_t budget, const RowOf& row_of) {
    for (; budget > 0; --budget) {
      const Call* call = reader_.next();
      if (call == nullptr) return false;
      waste_.see(*call);
      if (call->compiling() && !compiling_) continue;
      const Cost cost = costs_.charge(*call);
      if (!call->at(level_)) continue;
      CallTotals& row = row_of(*call);
      ++row.calls;
      row.raised += call->raised() ? 1 : 0;
      row.total_ns += call->duration_ns;
      row.self_ns += call->self_ns(level_);
      row.cost += cost;
    }
    return true;
  }

 private:
  Reader reader_;
  Level level_;
  bool compiling_;
  WasteFinder waste_;
  CostMeter costs_;
};

}  // namespace torchtap::questions
