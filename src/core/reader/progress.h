#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "core/reader/reader.h"

namespace torchtap::reader {

// Tells a caller now and then how far a long question has come. The caller may throw to end it.
class Progress {
 public:
  using Report = std::function<void(double)>;

  explicit Progress(Report report = {}) : report_(std::move(report)) {}

  // The pass over a trace that follows takes the whole from `start` to `end`.
  void begin_pass(double start, double end) {
    start_ = start;
    end_ = end;
  }

  // For each call that is read.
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
