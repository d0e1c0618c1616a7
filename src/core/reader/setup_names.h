// Names the tensors of calls made during setup. The recorder learns a parameter's name only when
// its model is first called, which is after the parameter was initialised and loaded. So the first
// calls of the process are read once more, ahead, for the events that list each model's tensors.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/reader/call.h"
#include "core/reader/stream_reader.h"

namespace torchtap::reader {

class SetupNames {
 public:
  // `streams` are those of one process.
  explicit SetupNames(std::span<const StreamFiles* const> streams);

  // Names each tensor of `call` that has the memory and shape of a parameter or buffer.
  static void apply(const std::shared_ptr<const SetupNames>& names, Call& call);

 private:
  void add(const Call& event);
  void name(Words values, std::span<const TensorRef> tensors,
            std::vector<const TensorName*>& names) const;

  std::unordered_map<uint64_t, TensorName> names_;  // By a hash of storage, offset and shape.
};

}  // namespace torchtap::reader
