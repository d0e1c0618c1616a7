// `run --values`: summarises what the calls of one thread read and write.
//
// Note [Reading arguments again]
// Memory can change without a call, as through NumPy, so an argument is scanned again before each
// call. That would double the cost of every large weight. So the summary of a large argument is
// cached, and reused while no call has written its storage, its version counter is unchanged, and a
// few sampled words of the argument are unchanged. If a call writes a NaN or Inf, its cached
// arguments are scanned after all, in case one of them is the source.
//
// Note [Reading what a call touches]
// A scan of a whole KV cache for each row that is written would take quadratic time, and a scan of
// a memory-mapped data set would read the file. So if a call indexes a small part of a large
// tensor, only that part is summarised (touched_part.h), and a call that only wraps large memory
// from outside torch reads none of it. Both are marked kPartial. A parameter is scanned whole all
// the same, because its optimizer pays for that at each step, and `diff` compares it whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "adapter/identity/storage_table.h"
#include "adapter/record/device_queue.h"
#include "adapter/record/generators.h"
#include "adapter/record/operator_traits.h"
#include "adapter/record/tensor_memory.h"
#include "adapter/record/touched_part.h"
#include "format/tensor_values.h"

namespace torchtap::adapter {

// Callers must hold no lock.
class ValueRecorder {
 public:
  struct CallTraits {
    bool compiled = false;
    bool backward_root = false;  // The first argument is the loss that backward starts from.
    bool gradient = false;       // The arguments are the gradient of a parameter.
  };

  ValueRecorder();

  void begin(const OperatorTraits& op, std::span<const c10::IValue> arguments,
             std::span<const SeenTensor> tensors, std::span<const Use> uses, CallTraits traits);

  // Ends the innermost open call. The next five methods describe that call until the next end().
  void end(const OperatorTraits& op, std::span<const SeenTensor> results);

  std::span<const TensorValues> values() const { return ended_; }
  uint64_t random_state() const { return random_state_; }
  uint64_t settings() const { return settings_; }  // Packed.
  // Whether the call shows a NaN or Inf in a loss, or put one into a parameter.
  bool alarming() const { return alarming_; }
  // Whether the call made a NaN from arguments without any, or an Inf from finite arguments.
  bool made_non_finite() const;

  DeviceQueue& queue() { return queue_; }
  size_t depth() const { return calls_.size(); }
  // Forgets the calls that are open beyond `depth`.
  void unwind(size_t depth);

 private:
  struct Tensor {
    std::optional<TensorMemory> memory;
    const void* impl = nullptr;
    uint64_t geometry = 0;
    uint32_t version = 0;
    bool parameter = false;
  };
  struct Argument {
    Tensor tensor;
    uint32_t index = 0;
    Use use = Use::kRead;
    bool from_cache = false;
    bool gathered = false;  // It is read when the call ends, and its result shows how much it took.
    std::shared_ptr<const TouchedPart> part;
    TensorValues before;
  };
  struct OpenCall {
    size_t first_argument = 0;
    CallTraits traits;
    std::optional<at::Generator> generator;
    uint64_t random_state = 0;
    bool non_blocking = false;
  };
  struct CachedSummary {
    uint64_t key = 0;
    TensorValues values;
  };

  static Tensor inspect(const SeenTensor& seen);
  bool on_host(const TensorMemory& memory) const;
  void summarise(const TensorMemory& memory, bool checks_alarm, TensorValues& values);
  CachedSummary* cache_slot(const Tensor& tensor, const StorageEntry& entry, uint64_t& key);
  void summarise_part(const Argument& argument, TensorValues& values);
  static StorageEntry* look_at(Argument& argument, const CallTraits& traits);
  void read(Argument& argument, const CallTraits& traits);
  bool begin_part(const OperatorTraits& op, std::span<const c10::IValue> arguments,
                  Argument& argument, const CallTraits& traits);
  void end_gather(Argument& argument, const TensorValues* result, const CallTraits& traits);
  bool is_arriving(const Tensor& tensor) const;
  void summarise_arriving(const Tensor& tensor, TensorValues& values);
  TensorValues end_write(Argument& argument, bool in_flight, const CallTraits& traits);
  TensorValues written(const Tensor& tensor, uint64_t set, uint64_t clear, bool scans, bool caches);
  void end_results(const OperatorTraits& op, std::span<const SeenTensor> results,
                   const OpenCall& call);

  bool host_is_device_;  // Treats CPU tensors as device tensors, to test that path.
  std::vector<OpenCall> calls_;
  std::vector<Argument> arguments_;  // The arguments of all open calls.
  std::vector<TensorValues> ended_;
  uint64_t random_state_ = 0;
  uint64_t settings_ = 0;
  bool alarming_ = false;
  std::vector<CachedSummary> cache_;
  DeviceQueue queue_;
};

}  // namespace torchtap::adapter
