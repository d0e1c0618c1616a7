// Where two runs diverge.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/listing.h"
#include "core/reader/call.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

// With a tolerance, summaries are compared. Without one, hashes are.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

struct RunChoice {
  std::string path;
  std::optional<int64_t> rank;  // All ranks if there is none.
  // Its filters choose the calls to compare. A range of indices counts only for run B: see scope.h.
  Selection selection{};
};

// From the first step to before the second.
using StepRange = std::array<uint64_t, 2>;

// A call of run A, which is run 0, or of run B.
struct RunCall {
  size_t run = 0;
  CallKey key;
};

// A call of run A and its counterpart in run B.
using CallPair = std::array<std::optional<CallKey>, 2>;

enum class DifferenceKind : uint8_t {
  kInputs,
  kArguments,
  kRandomState,
  kDtype,
  kResult,  // The same inputs give another result.
  kUninitialised,
  kExtraWrite,  // To a parameter, which no later call reads.
  kStructure,
};

struct Difference {
  DifferenceKind kind{};
  RunCall first;
  CallPair pair;  // The first call that both runs make and that differs, if there is one.
  std::vector<RunCall> causes;  // Extra calls that made the inputs that differ.
  uint64_t time_ns = 0;         // On the clock of its host in run B.
  // In run B: its process, and the storages of the inputs that differ, sorted.
  uint64_t process = 0;
  std::vector<uint64_t> input_storages;
};

// An *extra* call is one that only one of the runs makes. These have the same operator and line.
struct ExtraCalls {
  RunCall first;
  uint64_t count = 0;
};

struct ModuleGrowth {
  std::optional<std::string> module;
  Phase phase{};
  uint64_t calls = 0;
  uint64_t differing = 0;
  // Relative differences of summaries: in the module's first call that has any, and the largest.
  double first = 0;
  double largest = 0;
};

// Counterparts in the two runs, or an extra call.
struct AlignedCalls {
  CallPair calls;
  bool differ = false;
};

struct DiffFindings {
  bool values = false;  // False if only structure was compared.
  std::optional<Difference> difference;
  uint64_t matched = 0;
  uint64_t unchecked = 0;
  std::array<uint64_t, 2> extra_calls{};
  std::vector<ExtraCalls> extras;     // Those before the first difference of each thread.
  std::vector<ModuleGrowth> growth;   // In the order in which they first differ.
  std::vector<AlignedCalls> aligned;  // Around the difference.
  std::vector<std::string> warnings;
  bool filtered = false;
  std::vector<StepRange> steps;  // Those compared. Empty unless a run was recorded with --steps.
};

// Throws TraceError if filters or windows of steps leave nothing to compare.
DiffFindings compare_runs(const std::array<RunChoice, 2>& runs, std::optional<Tolerance> tolerance,
                          Progress& progress);

// With `aligned`, the answer lists the calls of both runs around the difference.
std::string diff_answer(const std::array<RunChoice, 2>& runs, std::optional<Tolerance> tolerance,
                        bool aligned, Progress& progress);

}  // namespace torchtap::questions
