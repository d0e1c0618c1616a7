// Where a NaN or Inf came from, and whether it did harm.
//
// One pass follows each non-finite value along the data flow. A call whose results are not finite
// passes on what its arguments brought, or else is a source. A source is blamed once its values
// reach the root of a backward pass, a parameter or its gradient, or the program's own hands.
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
  kCollective,  // From a rank that the trace does not hold.
};

enum class HarmKind : uint8_t { kBackwardRoot, kGradient, kParameter, kReadOut };
inline constexpr size_t kHarmKinds = 4;

struct Harm {
  HarmKind kind{};
  CallKey call;
  uint32_t tensor = 0;  // Among the call's arguments, or kItsResult.
};
inline constexpr uint32_t kItsResult = UINT32_MAX;

enum class Fate : uint8_t { kHarm, kMask, kSkippedByScaler, kDiscarded, kUnused };

// The sources of one line and operator that met the same fate.
struct SourceGroup {
  CallKey first;
  NanCause cause{};
  Fate fate{};
  CallKey end;  // The last call that the values of the first reached.
  uint64_t count = 0;
};

struct NanVerdict {
  CallKey origin;
  NanCause cause{};
  std::vector<Harm> harms;           // The first of each kind, in order.
  std::vector<CallKey> path;         // From the origin to the first harm.
  std::optional<CallKey> first_nan;  // Where the origin's Inf became a NaN.
  std::optional<CallKey> mask;       // The deliberate Inf that the origin was handed.
};

struct NanAnswer {
  std::optional<NanVerdict> verdict;
  std::vector<SourceGroup> sources;
  uint64_t checked = 0;
  uint64_t unchecked = 0;  // Tensors that could not be read.
  std::vector<std::string> warnings;
};

// Throws TraceError if the trace holds no values.
NanAnswer find_nan(const std::string& path, Progress& progress);

}  // namespace torchtap::questions
