// `run --check-precision`: how far each call's results are from those in float64.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "torchtap/mode.h"

namespace torchtap::adapter {

class ErrorLedger final : public Mode {
 public:
  // A call's error is its largest difference from the float64 result, divided by the largest
  // magnitude in that result. The error is infinite if an element is finite only in float64.
  struct Row {
    double mean() const;

    std::string name;
    uint64_t calls = 0;
    uint64_t non_finite = 0;  // Calls whose error is infinite.
    double worst = 0;
    double finite_total = 0;
    std::string worst_op;
  };

  struct Report {
    uint64_t checked = 0;
    uint64_t skipped = 0;  // Calls that fail in float64.
    std::vector<Row> ops;  // The worst first.
    std::vector<Row> modules;
    std::vector<Row> lines;
  };

  ErrorLedger();

  void handle(Call& call) override;
  Report report();

 private:
  using Rows = std::map<std::string, Row>;

  std::mutex mutex_;
  uint64_t checked_ = 0;
  uint64_t skipped_ = 0;
  Rows ops_;
  Rows modules_;
  Rows lines_;
};

}  // namespace torchtap::adapter
