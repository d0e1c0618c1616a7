#pragma once

#include <chrono>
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

  // The same for a pass that may spend long on each call.
  void tick_slowly(const Reader& reader) {
    if (is_due()) report_(start_ + (end_ - start_) * reader.progress());
  }
  // For a pass that reads no trace.
  void tick_slowly(double share) {
    if (is_due()) report_(start_ + (end_ - start_) * share);
  }

 private:
  bool is_due() {
    const auto now = std::chrono::steady_clock::now();
    if (!report_ || now < next_report_) return false;
    next_report_ = now + std::chrono::milliseconds(100);
    return true;
  }

  static constexpr uint64_t kTicksPerReport = uint64_t{1} << 16;

  Report report_;
  double start_ = 0;
  double end_ = 1;
  uint64_t ticks_ = 0;
  std::chrono::steady_clock::time_point next_report_;
};

}  // namespace torchtap::reader
