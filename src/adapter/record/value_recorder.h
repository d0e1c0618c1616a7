// `run --values`: summarises what the calls of one thread read and write.
//
// Note [Reading arguments again]
// Memory can change behind the dispatcher's back, so an argument is read anew before each call.
// That would double the cost of every large weight. A large argument therefore keeps its last
// summary while no call has written its storage, its version counter stands, and a few sampled
// words of the storage are unchanged. If a result is not finite, such arguments are read after all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "adapter/identity/storage_table.h"
#include "adapter/record/device_queue.h"
#include "adapter/record/generators.h"
#include "adapter/record/operator_traits.h"
#include "adapter/record/tensor_memory.h"
#include "format/tensor_values.h"

namespace torchtap::adapter {

// Use it with no lock held.
class ValueRecorder {
 public:
  struct Circumstances {
    bool compiled = false;
    bool backward_root = false;  // The first argument is what backward starts from.
    bool gradient = false;       // The arguments are the gradient of a parameter.
  };

  ValueRecorder();

  void begin(const OperatorTraits& op, std::span<const c10::IValue> arguments,
             std::span<const SeenTensor> tensors, std::span<const Use> uses,
             Circumstances circumstances);

  // Ends the innermost call that began. What it finds stays until the next call of either.
  void end(const OperatorTraits& op, std::span<const SeenTensor> results);

  std::span<const TensorValues> values() const { return ended_; }
  uint64_t random_state() const { return random_state_; }
  // Whether a backward root, or a parameter that was updated, is no longer finite.
  bool alarming() const { return alarming_; }
  // Whether the call made a NaN of arguments that hold none, or an Inf of finite ones.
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
    bool recalled = false;  // Its summary is an earlier one.
    TensorValues before;
  };
  struct OpenCall {
    size_t first_argument = 0;
    Circumstances circumstances;
    std::optional<at::Generator> generator;
    uint64_t random_state = 0;
  };
  struct Kept {
    uint64_t key = 0;
    TensorValues values;
  };

  static Tensor look_at(const SeenTensor& seen);
  bool on_host(const TensorMemory& memory) const;
  void summarise(const TensorMemory& memory, bool guarded, TensorValues& values);
  Kept* kept_for(const Tensor& tensor, const StorageEntry& entry, uint64_t& key);
  void read(Argument& argument, const Circumstances& circumstances);
  TensorValues written(const Tensor& tensor, uint64_t set, uint64_t clear, bool scans, bool keeps);
  void end_results(const OperatorTraits& op, std::span<const SeenTensor> results,
                   const OpenCall& call);

  bool host_is_device_;  // To test the path for devices.
  std::vector<OpenCall> calls_;
  std::vector<Argument> arguments_;  // Those of all open calls.
  std::vector<TensorValues> ended_;
  uint64_t random_state_ = 0;
  bool alarming_ = false;
  std::vector<Kept> kept_;
  DeviceQueue queue_;
};

// Storages may have changed unseen: call it when a recording of values starts.
void forget_summaries();

}  // namespace torchtap::adapter
