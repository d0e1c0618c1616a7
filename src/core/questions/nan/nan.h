// Where a NaN or Inf came from, and whether it did harm.
//
//   search.h     follows non-finite values along the data flow, in one pass
//   harms.h      says at each call whether they do harm, with overflow.h and skipped_steps.h
//   ledger.h     keeps their history, and transfers.h links it across ranks
//   verdict.h    turns that history into findings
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
  kTrimmed,       // From the calls that `run --max-size` has dropped.
};

enum class HarmKind : uint8_t {
  kBackwardRoot,
  kGradient,
  kParameter,
  kReadOut,
  kRaised,
  kDecision,  // It decides an integer or a boolean that the program goes on to use.
  kState,     // It stays in a buffer, or in an optimizer's state.
  kSaved,
  kReturned,
  kSaturated,  // A division or a clamp turns an overflow into a wrong finite number.
};

inline constexpr uint32_t kResultOfCall = UINT32_MAX;

struct Harm {
  HarmKind kind{};
  CallKey call;
  uint32_t tensor = 0;  // An index into the call's inputs, or kResultOfCall.
  bool certain = true;  // False if the program may expect the value.
};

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

// The parameters, buffers and optimizer state that one source's values have got into.
struct PoisonedState {
  std::vector<TensorName> first;
  uint64_t count = 0;
};

// An origin that did harm.
struct NanFinding {
  CallKey origin;
  std::optional<uint32_t> part;  // Of a fused kernel.
  NanCause cause{};
  std::vector<Harm> harms;            // The first of each kind: the certain ones, then the others.
  std::vector<CallKey> path;          // From the origin to the first of them.
  size_t path_omitted = 0;            // Calls that have been cut from its middle.
  std::optional<CallKey> first_nan;   // Where the origin's Inf became a NaN.
  std::optional<CallKey> mask;        // The call that made a deliberate Inf which the origin read.
  std::optional<CallKey> comes_back;  // Where backward multiplies a masked NaN by a zero gradient.
  // The first source on the origin's line and thread, if its harm came later or is uncertain.
  std::optional<CallKey> earlier;
  PoisonedState poisoned;
  uint64_t skipped_steps = 0;  // If the program has skipped every step since, how many.
};

struct NanFindings {
  std::vector<NanFinding> findings;  // Certain harm first, and otherwise the earliest harm first.
  std::vector<SourceGroup> sources;
  uint64_t checked = 0;
  uint64_t unchecked = 0;  // Tensors that could not be read, or were skipped for their size.
  std::vector<std::string> warnings;
};

// Both throw TraceError if the trace holds no values. With `all` the answer lists every source.
NanFindings find_nan(const std::string& path, Progress& progress);
std::string nan_answer(const std::string& path, bool all, Progress& progress);

}  // namespace torchtap::questions
