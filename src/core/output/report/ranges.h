// The range of the floating-point values that each module computes, over the steps of a trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "base/text/json_writer.h"
#include "core/output/report/infinities.h"
#include "core/output/report/survey.h"

namespace torchtap::output {

class Ranges {
 public:
  explicit Ranges(const Survey& survey);

  void add(const Call& call, const CallSite& site, uint64_t position, const Infinities& infinities);
  void write(JsonWriter& json) const;

 private:
  struct Cell {
    double min = std::numeric_limits<double>::infinity();
    double max = -std::numeric_limits<double>::infinity();
    double sum_of_squares = 0;
    uint64_t finite = 0;
    uint64_t nans = 0;
    uint64_t infs = 0;
    uint64_t masked = 0;  // Deliberate Infs, which `infs` leaves out.
  };
  using Key = std::pair<uint32_t, Phase>;  // A module and a phase.

  Cell* cell_of(const Key& key, uint64_t position);
  static void write_cell(JsonWriter& json, const Cell& cell);

  const Axis& axis_;
  uint64_t width_;  // The places on the axis that share a column.
  size_t columns_;
  std::map<Key, std::vector<Cell>> rows_;
  bool rows_left_out_ = false;
};

}  // namespace torchtap::output
