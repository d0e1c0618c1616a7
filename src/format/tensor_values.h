// What `run --values` stores about the tensors of a call, and how it is encoded.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/varint.h"
#include "format/summary.h"

namespace torchtap::format {

enum class Access : uint8_t {
  kRead,     // An argument, before the call.
  kWritten,  // An argument, after the call has changed it.
  kResult,
};

struct TensorValues {
  enum class State : uint8_t {
    kUnchecked,
    kChecked,
    kDeferred,  // Still on its device. A later note has the summary of `ticket`.
  };
  enum Flag : uint8_t {
    kParameter = 1,      // A leaf that requires a gradient.
    kUninitialised = 2,  // Some of its storage may never have been written.
    kProduced = 4,       // A recorded call has written its storage.
    // The tensor is large and the call touches little of it, so it was skipped. Any summary is of
    // the touched elements alone.
    kPartial = 128,
  };

  // Its index among the call's result tensors if `access` is kResult, else among its arguments.
  uint32_t tensor = 0;
  Access access = Access::kRead;
  State state = State::kUnchecked;
  uint8_t flags = 0;
  uint64_t count = 0;  // Of real numbers: a complex element is two.
  uint64_t ticket = 0;
  Summary summary{};

  void take_summary(const TensorValues& other) {
    state = other.state;
    count = other.count;
    ticket = other.ticket;
    summary = other.summary;
  }

  // Whether `count` and `summary` are known. They are those of the whole tensor if it is checked.
  bool summarised() const { return state == State::kChecked; }
  bool checked() const { return summarised() && !has(kPartial); }
  bool has(Flag flag) const { return (flags & flag) != 0; }
  uint64_t infs() const { return summary.positive_infs + summary.negative_infs; }
  uint64_t non_finite() const { return summary.nans + infs(); }
  uint64_t finite() const { return count - non_finite(); }
  double mean() const { return finite() == 0 ? 0 : summary.sum / static_cast<double>(finite()); }
  double norm() const { return std::sqrt(summary.sum_of_squares); }
  double largest_magnitude() const { return std::max(-summary.min, summary.max); }
  bool may_hold_zero() const { return summary.min <= 0 && summary.max >= 0; }
};

// A call refers to a ticket only while fewer than half this many newer tickets have been issued.
inline constexpr uint64_t kLiveTickets = uint64_t{1} << 16;

// The writer and the reader each have one per segment. An argument is usually a recent result, so
// both keep the same table of recent summaries, and a repeated summary is stored as its slot
// number.
class ValuesCodec {
 public:
  static constexpr size_t kMaxBytes = 128;

  void reset() { recent_.clear(); }
  // Appends to `weighted_sums` if it stores the summary whole. The format keeps those apart.
  uint8_t* put(uint8_t* out, const TensorValues& values, std::vector<uint64_t>& weighted_sums);
  // Takes the first of `weighted_sums`, if there is one, for a summary that is stored whole.
  TensorValues read(ByteReader& bytes, std::span<const uint64_t>& weighted_sums);

 private:
  struct Recent {
    uint64_t count = 0;
    Summary summary{};
  };

  Recent& recent(uint64_t slot);

  std::vector<Recent> recent_;
};

}  // namespace torchtap::format
