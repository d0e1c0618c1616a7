// Where two runs part.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/reader/call.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

// Summaries are compared within it. Without one, hashes are.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

struct RunChoice {
  std::string path;
  std::optional<int64_t> rank;  // All ranks if there is none.
};

// A call of run A, which is run 0, or of run B.
struct RunCall {
  size_t run = 0;
  CallKey key;
};

enum class DifferenceKind : uint8_t {
  kInputs,
  kArguments,
  kRandomState,
  kDtype,
  kResult,  // Of the same inputs.
  kUninitialised,
  kExtraWrite,  // To a parameter, which no later call reads.
  kStructure,
};

struct Difference {
  DifferenceKind kind{};
  RunCall first;
  std::optional<std::array<CallKey, 2>> pair;  // The first call of both runs that differs.
  std::vector<RunCall> causes;  // Calls of one run alone that made its differing inputs.
  uint64_t time_ns = 0;         // On the clock of its host in run B.
  // In run B: its process, and the storages of the inputs that differ, sorted.
  uint64_t process = 0;
  std::vector<uint64_t> input_storages;
};

// Calls that one run alone makes, of one operator and line.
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

// Counterparts in the two runs, or a call that one alone makes.
struct AlignedCalls {
  std::array<std::optional<CallKey>, 2> calls;
  bool differ = false;
};

struct DiffAnswer {
  bool values = false;  // Whether they were compared, or structure alone.
  std::optional<Difference> difference;
  uint64_t matched = 0;
  uint64_t unchecked = 0;
  std::array<uint64_t, 2> extra_calls{};
  std::vector<ExtraCalls> extras;     // Those before the first difference of each thread.
  std::vector<ModuleGrowth> growth;   // In the order in which they first differ.
  std::vector<AlignedCalls> aligned;  // Around the difference.
  std::vector<std::string> warnings;
};

DiffAnswer compare_runs(const std::array<RunChoice, 2>& runs, std::optional<Tolerance> tolerance,
                        Progress& progress);

}  // namespace torchtap::questions
