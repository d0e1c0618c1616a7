// `run --capture`: saves the bytes of the arguments of chosen calls, each in a file of the trace.
#pragma once

#include <ATen/core/function_schema.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "adapter/device/tensor_memory.h"
#include "adapter/identity/seen_tensor.h"
#include "adapter/record/operator_traits.h"
#include "adapter/record/touched_part.h"
#include "base/words.h"

namespace torchtap::adapter {

struct CaptureOptions {
  bool non_finite = false;
  std::vector<uint64_t> indices;  // Among the process's calls of level `op`.
  std::vector<std::string> patterns;
  uint64_t max_bytes = 0;

  // Each line is "nan", an index, or an operator pattern.
  static CaptureOptions parse(std::string_view lines, uint64_t max_bytes);
  bool any() const { return non_finite || !indices.empty() || !patterns.empty(); }
};

// The inputs of a call in progress. Most drafts are dropped when the call ends.
struct CaptureDraft {
  struct Input {
    std::optional<TensorMemory> memory;
    std::optional<std::vector<uint8_t>> copy;  // Set if the call mutates the tensor.
    // If it mutates only a small part, `copy` is of that part.
    std::shared_ptr<const TouchedPart> part;
    at::Tensor device_copy;  // In place of `copy`, which would wait for the device.
  };

  std::vector<Input> inputs;
  std::vector<uint8_t> random_state;
  bool matches = false;
  bool too_large = false;  // What the call mutates would not fit the budget, and is not copied.
  uint64_t first_index = 0;
};

// One per process, shared by its threads. Callers must hold no lock.
class Capturer {
 public:
  Capturer(CaptureOptions options, std::string path_prefix)
      : options_(std::move(options)), path_prefix_(std::move(path_prefix)) {}

  // Empty if the call is certainly not wanted.
  std::optional<CaptureDraft> begin(const c10::FunctionSchema& schema, const OperatorTraits& op,
                                    std::span<const c10::IValue> arguments,
                                    std::span<const SeenTensor> tensors,
                                    std::span<const Use> uses) const;

  bool wants_non_finite(const std::optional<CaptureDraft>& draft) const {
    return options_.non_finite && draft;
  }

  // Must be called for every call of level `op`, to count it. `origin_key` identifies the call's
  // operator and origin. Returns the capture note, which is empty if nothing was saved.
  std::vector<Word> end(const std::optional<CaptureDraft>& draft, uint64_t origin_key, bool nested,
                        bool made_non_finite);

 private:
  struct Saved {
    std::string path;
    uint64_t bytes;
  };

  std::vector<Word> save(const CaptureDraft& draft, std::deque<Saved>* series);
  void warn_once(const std::string& reason);

  const CaptureOptions options_;
  const std::string path_prefix_;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<bool> warned_ = false;

  std::mutex mutex_;
  uint64_t files_ = 0;
  uint64_t used_bytes_ = 0;
  std::unordered_map<uint64_t, std::deque<Saved>> non_finite_;  // By origin key.
};

}  // namespace torchtap::adapter
