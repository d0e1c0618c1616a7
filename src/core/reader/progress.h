#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "core/reader/reader.h"

namespace torchtap::reader {

// Reports now and then how much of a long job is done, from 0 to 1. The callback may throw to
// cancel.
class Progress {
 public:
  using Report = std::function<void(double)>;

  explicit Progress(Report report = {}) : report_(std::move(report)) {}

  // The next pass over a trace covers the share of the job from `start` to `end`.
  void begin_pass(double start, double end) {
    start_ = start;
    end_ = end;
  }

  // Call this for each call that is read.
  void tick(const Reader& reader) {
    if (++ticks_ % kTicksPerReport == 0 && report_) {
      report_(start_ + (end_ - start_) * reader.progress());
    }
  }

 private:
  static constexpr uint64_t kTicksPerReport = uint64_t{1} << 16;

  Report report_;
  double start_ = 0;
  double end_ = 1;
  uint64_t ticks_ = 0;
};

}  // namespace torchtap::reader
