// Which call last made or wrote each tensor, for all calls in one pass. `why` gives the same answer
// for one tensor, without a limit on how far back it looks.
#pragma once

#include <cstdint>
#include <vector>

#include "base/recent_map.h"
#include "core/model/numbering.h"
#include "core/reader/call_tensors.h"

namespace torchtap::output {

struct Producer {
  enum class Kind : uint8_t { kMade, kWritten, kOutside, kForgotten };

  Kind kind = Kind::kForgotten;
  uint32_t op = 0;  // With the index, only for a tensor that was made or written.
  uint64_t index = 0;

  bool is_call() const { return kind == Kind::kMade || kind == Kind::kWritten; }
};

// Whether `call` changes the values of this argument.
bool writes_argument(const Call& call, const CallTensor& argument);

class Producers {
 public:
  // The producers of the call's inputs. They are valid until the next call.
  const std::vector<Producer>& add(const Entry& entry, const std::vector<CallTensor>& inputs,
                                   uint32_t op);

 private:
  // It owns the view's geometry, which would otherwise keep a whole segment alive.
  struct Write {
    Producer producer;
    TensorRef ref{};
    uint64_t type = 0;
    std::vector<Word> geometry;

    CallTensor tensor() const { return {{Tag::kTensor, type, geometry}, &ref}; }
  };

  Producer find(const Call& call, const CallTensor& input, uint64_t number);
  void note_write(const Call& call, const CallTensor& input, const Producer& producer);

  static constexpr size_t kRememberedTensors = size_t{1} << 18;
  static constexpr size_t kRememberedStorages = size_t{1} << 15;

  RecentMap<Producer> makers_{kRememberedTensors};  // By number.
  RecentMap<std::vector<Write>> writes_{kRememberedStorages};
  uint64_t tensors_ = 0;  // How many numbers have been seen.
  std::vector<Producer> found_;
};

}  // namespace torchtap::output
