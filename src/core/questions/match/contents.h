// The elements of a run's values, and how much rounding can change them.
//
// A fixed tolerance cannot serve. In bfloat16 a wrong block may change a residual stream by 2%,
// while rounding alone changes the last layers of a deep model by more. So each run is replayed
// twice in step, and in the second replay each result is moved at random by as much as rounding in
// its dtype would. How far a value drifts between the two is its *noise*. This follows whatever
// amplifies an error, be it a sharp softmax, a sum that cancels or twenty steps of training.
// Integers are copied from the first replay, so that both choose the same tokens and experts.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "base/file_descriptor.h"
#include "core/questions/match/value_graph.h"

namespace torchtap::questions::match {

// What equal values of one run share.
struct Content {
  ValueId first = 0;             // Of those values.
  std::span<const float> reals;  // Empty if there is only a summary.
  // These are errors: see distance.h.
  double noise = 0;
  double spread = 0;  // Between unrelated elements of it. A match says little unless it is closer.
  double typical = 0;
  double mean_magnitude = 0;       // Of the finite elements.
  std::optional<uint64_t> offset;  // In the ElementFile, counted in elements.
};

struct MatchedRun {
  ValueGraph graph;
  std::vector<Content> contents;
  std::vector<std::optional<uint32_t>> content_of;  // By value. None unless it is compared.

  const RunValue& value_of(const Content& content) const { return graph.values[content.first]; }
  const RunValue& value_of(uint32_t content) const { return value_of(contents[content]); }
  // Whether the value is an output that the run computes, and that can be compared.
  bool has_output(ValueId id) const {
    return graph.values[id].is_output && content_of[id] && !graph.values[id].is_source;
  }
};

// Holds the elements of both runs in a temporary file, which can be larger than memory.
class ElementFile {
 public:
  ElementFile() = default;
  ElementFile(const ElementFile&) = delete;
  ElementFile& operator=(const ElementFile&) = delete;
  ~ElementFile();

  void open(uint64_t elements);
  // Equal values, of either run, are written once.
  uint64_t add(const RunValue& value, std::span<const float> reals);
  std::span<const float> map();

 private:
  std::optional<FileDescriptor> file_;
  uint64_t size_ = 0;
  std::map<uint64_t, uint64_t> offsets_;
  std::span<const float> mapped_;
};

// Equal for values that have the same dtype and elements.
uint64_t identity_of(const RunValue& value);

// Fills in the contents of both runs. Without an executor they have only a noise, from their
// dtypes.
void read_contents(std::array<MatchedRun, 2>& runs, const ExecutorTable* executor,
                   ElementFile& file, Progress& progress);

}  // namespace torchtap::questions::match
