// Where a NaN or Inf came from, and whether it did harm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/reader/call.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

enum class NanCause : uint8_t {
  kComputed,
  kConstant,  // Given as a number, or as a tensor of nothing but zeros and infinities.
  kInputData,
  kUninitialised,
  kOutsideWrite,
  kCompiledRegion,
  kCollective,    // From a rank that the trace does not hold.
  kBeforeWindow,  // From a step that `run --steps` did not record.
};

enum class HarmKind : uint8_t { kBackwardRoot, kGradient, kParameter, kReadOut };

struct Harm {
  HarmKind kind{};
  CallKey call;
  uint32_t tensor = 0;  // An index into the call's inputs, or kResultOfCall.
};
inline constexpr uint32_t kResultOfCall = UINT32_MAX;

// What became of the non-finite values that a source made.
enum class Fate : uint8_t { kHarm, kMask, kSkippedByScaler, kDiscarded, kUnused };

// The sources that have the same line, operator and fate.
struct SourceGroup {
  CallKey first;
  NanCause cause{};
  Fate fate{};
  CallKey end;  // The last call that the first source's values reached.
  uint64_t count = 0;
};

struct NanVerdict {
  std::optional<CallKey> origin;  // The call to blame. Without one, no harm was found.
  NanCause cause{};
  std::vector<Harm> harms;           // The first of each kind, in order.
  std::vector<CallKey> path;         // From the origin to the first harm.
  std::optional<CallKey> first_nan;  // Where the origin's Inf became a NaN.
  std::optional<CallKey> mask;       // The call that made a deliberate Inf which the origin read.
};

struct NanFindings {
  NanVerdict verdict;
  std::vector<SourceGroup> sources;
  uint64_t checked = 0;
  uint64_t unchecked = 0;  // Tensors that could not be read, or were skipped for their size.
  std::vector<std::string> warnings;
};

// Both throw TraceError if the trace holds no values. With `all` the answer lists every source.
NanFindings find_nan(const std::string& path, Progress& progress);
std::string nan_answer(const std::string& path, bool all, Progress& progress);

}  // namespace torchtap::questions
