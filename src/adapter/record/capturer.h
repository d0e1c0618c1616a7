// `run --capture`: saves the bytes of the arguments of chosen calls, each in a file of the trace.
#pragma once

#include <ATen/core/function_schema.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "adapter/record/operator_traits.h"
#include "adapter/record/tensor_memory.h"
#include "base/words.h"

namespace torchtap::adapter {

struct CaptureOptions {
  bool non_finite = false;
  std::vector<uint64_t> indices;  // Among the process's calls of level `op`.
  std::vector<std::string> patterns;
  uint64_t max_bytes = 0;

  // Takes the lines "nan", "INDEX" and "PATTERN".
  static CaptureOptions parse(std::string_view lines, uint64_t max_bytes);
  bool any() const { return non_finite || !indices.empty() || !patterns.empty(); }
};

// What a call in progress was given. Most are dropped at its end.
struct CaptureDraft {
  struct Input {
    std::optional<TensorMemory> memory;
    std::optional<std::vector<uint8_t>> copy;  // If the call changes it.
  };

  std::vector<Input> inputs;
  std::vector<uint8_t> random_state;
  bool matches = false;
  uint64_t first_index = 0;
};

// One for a process, shared by its threads. Use it with no lock held.
class Capturer {
 public:
  Capturer(CaptureOptions options, std::string path_prefix)
      : options_(std::move(options)), path_prefix_(std::move(path_prefix)) {}

  // Nothing if the call is sure not to be wanted.
  std::optional<CaptureDraft> begin(const c10::FunctionSchema& schema, const OperatorTraits& op,
                                    std::span<const c10::IValue> arguments,
                                    std::span<const SeenTensor> tensors,
                                    std::span<const Use> uses) const;

  // For every call of level `op`, which `site` tells from others of its operator. Returns its
  // capture note, or nothing.
  std::vector<Word> end(const std::optional<CaptureDraft>& draft, uint64_t site, bool nested,
                        bool made_non_finite);

 private:
  struct Saved {
    std::string path;
    uint64_t bytes;
  };

  std::vector<Word> save(const CaptureDraft& draft, std::deque<Saved>* series);
  void give_up(const std::string& reason);

  const CaptureOptions options_;
  const std::string path_prefix_;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<bool> warned_ = false;

  std::mutex mutex_;
  uint64_t files_ = 0;
  uint64_t used_bytes_ = 0;
  std::unordered_map<uint64_t, std::deque<Saved>> non_finite_;  // By site.
};

}  // namespace torchtap::adapter
