// `run --check-precision`: how far each call's results are from those in float64.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "torchtap/mode.h"

#include "base/layers.h"

namespace torchtap::adapter {

class ErrorLedger final : public Mode {
 public:
  // The error of a call is its results' largest difference over their largest magnitude. It is
  // infinite if a value is finite in float64 alone.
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
    uint64_t skipped = 0;  // They fail in float64.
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
