// What `run --values` stores of the tensors of a call, and how it is spelled in bytes.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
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
  };

  uint32_t tensor = 0;  // Its place among the call's results, or else among its arguments.
  Access access = Access::kRead;
  State state = State::kUnchecked;
  uint8_t flags = 0;
  uint64_t count = 0;  // Of real numbers: a complex element is two.
  uint64_t ticket = 0;
  Summary summary{};

  bool checked() const { return state == State::kChecked; }
  bool has(Flag flag) const { return (flags & flag) != 0; }
  uint64_t infs() const { return summary.positive_infs + summary.negative_infs; }
  uint64_t non_finite() const { return summary.nans + infs(); }
  uint64_t finite() const { return count - non_finite(); }
  double mean() const { return finite() == 0 ? 0 : summary.sum / static_cast<double>(finite()); }
  double norm() const { return std::sqrt(summary.sum_of_squares); }
};

// A ticket is named by calls only while fewer than half this many have been issued since.
inline constexpr uint64_t kLiveTickets = uint64_t{1} << 16;

// One per segment on each side. An argument has mostly just been a result, so the two sides keep
// the same table of recent summaries, and a repeated one is stored as its slot.
class ValuesCodec {
 public:
  static constexpr size_t kMaxBytes = 128;

  void reset() { recent_.clear(); }
  uint8_t* put(uint8_t* out, const TensorValues& values);
  TensorValues read(ByteReader& bytes);

 private:
  struct Recent {
    uint64_t count = 0;
    Summary summary{};
  };

  Recent& recent(uint64_t slot);

  std::vector<Recent> recent_;
};

}  // namespace torchtap::format
