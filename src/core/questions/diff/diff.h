// Where two runs diverge.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/listing.h"
#include "core/questions/answer.h"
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

struct DiffOptions {
  std::optional<Tolerance> tolerance{};
  // A step of run A less its counterpart in run B. Without it, the weights decide: see steps.h.
  std::optional<int64_t> step_offset{};
  bool replicas = false;  // Ask only whether the ranks' parameters are equal.
  bool aligned = false;   // List the calls of both runs around the difference.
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
  kExtraCall,  // It changes an output.
  kReplicas,
  kNoMatch,  // A result of a compiled run that the eager run does not have.
};

// The ways in which a value counts as a result of the program.
enum class OutputKind : uint8_t { kReadOut, kSaved, kReturned, kSent, kLoss, kParameter };

struct Output {
  OutputKind kind{};
  RunCall call;
  SharedName name{};
};

struct Difference {
  DifferenceKind kind{};
  RunCall first;
  CallPair pair{};  // The first call that both runs make and that differs, if there is one.
  std::vector<RunCall> causes{};  // Extra calls that made the inputs that differ.
  uint64_t time_ns = 0;           // On the clock of its host in run B.
  // In run B: its process, and the storages of the inputs that differ, sorted.
  uint64_t process = 0;
  std::vector<uint64_t> input_storages{};
  SharedName name{};                   // The parameter, gradient or state concerned.
  std::array<uint64_t, 2> settings{};  // Packed, at `pair`.
  std::optional<Output> output{};      // The first that it changes.
  std::optional<uint32_t> part{};      // Of a fused kernel.
};

// An *extra* call is one that only one of the runs makes. These have the same operator and line.
struct ExtraCalls {
  RunCall first;
  uint64_t count = 0;
  uint64_t time_ns = 0;
};

// A stretch that the runs compute in different ways, and that ends in the same values.
struct Rewrite {
  CallPair first;    // None for a run that makes no call of its own there.
  CallKey rejoined;  // The call of run B that shows the values to be the same.
  uint64_t count = 0;
  uint64_t time_ns = 0;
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

struct ChangedSetting {
  std::string_view name;
  std::array<std::string, 2> values;
};

// Why not all steps of the two runs are compared.
enum class StepPairing : uint8_t { kWindows, kTrimmed, kResumed, kGiven };

struct ReplicaFindings {
  uint64_t steps = 0;
  uint64_t parameters = 0;
  // The first step that begins with parameters that differ, and how many those are.
  uint64_t step = 0;
  uint64_t differing = 0;
  bool from_start = false;         // They already differ when they are first compared.
  std::array<int64_t, 2> ranks{};  // Those that part first, or else any two.
  uint64_t compared_ranks = 0;
  std::optional<Difference> difference;
};

struct DiffFindings {
  bool values = false;          // False if only structure was compared.
  bool summaries = false;       // They were compared under a tolerance, in place of hashes.
  bool blind_to_order = false;  // And a trace has no weighted sums.
  std::optional<Difference> difference;
  uint64_t matched = 0;
  uint64_t differing = 0;  // Among `matched`.
  uint64_t outputs = 0;    // How often both runs read out, save or return values.
  uint64_t unchecked = 0;
  std::array<uint64_t, 2> extra_calls{};
  std::vector<ExtraCalls> extras;     // Those that begin before the difference.
  std::vector<Rewrite> rewrites;      // The same.
  std::vector<ModuleGrowth> growth;   // In the order in which they first differ.
  std::vector<AlignedCalls> aligned;  // Around the difference.
  std::vector<ChangedSetting> settings;
  std::optional<ReplicaFindings> replicas;               // For two ranks that have parameters.
  std::array<std::optional<std::string>, 2> exceptions;  // The type of one that ended each run.
  std::vector<std::string> warnings;
  bool filtered = false;
  std::optional<StepPairing> pairing;
  std::vector<StepRange> steps;  // Those of run B that are compared. Empty without `pairing`.
  int64_t step_offset = 0;
  std::optional<size_t> compiled_run;  // Set if results were matched by value: compiled_match.h.
  uint64_t undecided = 0;       // Updates of parameters that have no match, perhaps for rounding.
  double largest_rounding = 0;  // Between results that match.
};

// Throws TraceError if the runs have too little in common to tell.
DiffFindings compare_runs(const std::array<RunChoice, 2>& runs, const DiffOptions& options,
                          Progress& progress);

std::string diff_answer(const std::array<RunChoice, 2>& runs, const DiffOptions& options,
                        Progress& progress);

}  // namespace torchtap::questions
