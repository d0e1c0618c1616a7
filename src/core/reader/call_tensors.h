// The tensors of a call, each with its type and its place among the arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "core/reader/call.h"
#include "core/reader/value_reader.h"

namespace torchtap::reader {

// The elements of a storage that a tensor can reach.
struct Region {
  int64_t first = 0;
  uint64_t extent = 0;
  uint64_t elements = 0;

  bool covers(const Region& other) const;
  bool overlaps(const Region& other) const;
};

struct CallTensor {
  Value type;
  const TensorRef* ref = nullptr;
  const Parameter* parameter = nullptr;  // Null for a result.
  int64_t position = -1;                 // In the list that holds it, if one does.

  Region region() const;
  bool mutated() const {
    return parameter != nullptr && (parameter->flags & kParameterMutated) != 0;
  }
};

std::vector<CallTensor> input_tensors(const Call& call);
std::vector<CallTensor> output_tensors(const Call& call);

// Where an argument of `cat` or `stack` lies in the result.
struct JoinedPiece {
  int64_t offset = 0;
  std::vector<Word> geometry;  // As the body of the result's type.
};

// One for each tensor of the list. None for any other call.
std::vector<JoinedPiece> joined_pieces(const Call& call, const std::vector<CallTensor>& inputs,
                                       const CallTensor& result);

// The summaries of a call's tensors, by their places. Null where there is none.
class CallSummaries {
 public:
  explicit CallSummaries(const Call& call);

  const TensorValues* of_input(size_t place) const { return reads_[place]; }
  const TensorValues* of_written(size_t place) const;  // An input, after the call has changed it.
  const TensorValues* of_output(size_t place) const { return afterwards(call_.outputs[place]); }

 private:
  const TensorValues* afterwards(const TensorRef& tensor) const;

  const Call& call_;
  std::vector<const TensorValues*> reads_;
  std::map<uint64_t, const TensorValues*> afterwards_;  // By id.
};

// Whether two views of one storage may share an element. It is exact for the usual slices.
bool may_share_elements(const CallTensor& left, const CallTensor& right);

}  // namespace torchtap::reader
