// `run --values`: summarises what the calls of one thread read and write.
//
// Note [Reading arguments again]
// Memory can change without a call, as through NumPy, so an argument is scanned again before each
// call. That would double the cost of every large weight. So the summary of a large argument is
// cached, and reused while no call has written its storage, its version counter is unchanged, and a
// few sampled words of the argument are unchanged. If a call writes a NaN or Inf, its cached
// arguments are scanned after all, in case one of them is the source. A replay must miss no change,
// so with --replayable a storage that NumPy shares is *exposed*, and always scanned.
// A reshaped view has the summary of its base, and a copy that of its source, but both are scanned:
// taking it over would hide a change that the samples miss.
//
// Note [Reading what a call touches]
// A scan of a whole KV cache for each row that is written would take quadratic time, and a scan of
// a memory-mapped data set would read the file. So if a call indexes a small part of a large
// tensor, only that part is summarised (touched_part.h), and a call that only wraps large memory
// from outside torch reads none of it. Both are marked kPartial. A parameter is scanned whole all
// the same, because its optimizer pays for that at each step, and `diff` compares it whole.
//
// Note [Values on a device]
// A device runs behind the program, so its summaries are queued on the program's own stream, and
// come back later (summary_queue.h). Nothing is cached on the host, which cannot sample a device's
// memory: see Note [Memos]. A call's summaries share launches. The arguments that it changes are
// read before it. The others are read *late*, with its results, if the operator is known to write
// only what it declares. device_values.cpp has these parts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "adapter/device/summary_queue.h"
#include "adapter/identity/storage_table.h"
#include "adapter/record/generators.h"
#include "adapter/record/operator_traits.h"
#include "adapter/record/summary_cache.h"
#include "adapter/record/touched_part.h"
#include "format/tensor_values.h"

namespace torchtap::adapter {

// Increases whenever any memory may have changed unseen, as between windows of steps.
uint64_t summary_epoch();

// Callers must hold no lock.
class ValueRecorder {
 public:
  struct CallTraits {
    // It is in a compiled region whose kernels are not recorded, and may write any buffer.
    bool unseen_kernels = false;
    bool backward_root = false;  // The first argument is the loss that backward starts from.
    bool gradient = false;       // The arguments are the gradient of a parameter.
    bool replayable = false;     // Also keep what a ReplayRecorder needs.
  };

  // A tensor that a call has returned or written.
  struct Output {
    std::optional<TensorMemory> memory;
    TensorValues values;
  };

  void begin(const OperatorTraits& op, std::span<const c10::IValue> arguments,
             std::span<const SeenTensor> tensors, std::span<const Use> uses, CallTraits traits);

  // These three describe the innermost open call. The arguments are those whose values it uses.
  const std::optional<at::Generator>& generator() const { return calls_.back().generator; }
  bool reads_large_cpu_tensor() const;  // Large enough for torch to divide it among its threads.
  template <typename Visit>
  void for_each_argument(const Visit& visit) const {
    for (const Argument& argument : std::span(arguments_).subspan(calls_.back().first_argument)) {
      visit(argument.tensor.memory, argument.use, argument.before,
            calls_.back().traits.unseen_kernels);
    }
  }

  // Ends the innermost open call. The next six methods describe that call until the next end().
  void end(const OperatorTraits& op, std::span<const SeenTensor> results);

  std::span<const TensorValues> values() const { return ended_; }
  std::span<const Output> outputs() const { return outputs_; }  // Only if it is replayable.
  uint64_t random_state() const { return random_state_; }
  uint64_t settings() const { return settings_; }  // Packed.
  // Whether the call shows a NaN or Inf in a loss, or put one into a parameter.
  bool alarming() const { return alarming_; }
  // Whether the call made a NaN from arguments without any, or an Inf from finite arguments. It
  // waits for the call's device.
  bool made_non_finite();

  SummaryQueue& queue() { return queue_; }
  size_t depth() const { return calls_.size(); }
  // Forgets the calls that are open beyond `depth`.
  void unwind(size_t depth);
  void release_outputs() { outputs_.clear(); }  // See Note [Dropping weak references].

  // No summary of an exposed storage is cached: see Note [Reading arguments again].
  static void expose(StorageEntry& entry);
  static bool is_exposed(const StorageEntry& entry);
  static void drop_cached_summaries(StorageEntry& entry);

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
    bool on_device = false;                     // It is read whole, by its device.
    c10::intrusive_ptr<c10::StorageImpl> held;  // Set if it is read late.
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
    bool on_device = false;  // Some argument is.
  };

  struct Staging {
    bool may_reuse = false;
    bool reports = false;
    bool checks_alarm = false;
  };
  struct Write {
    uint64_t set = 0;  // Flags of the storage.
    uint64_t clear = 0;
    bool scans = false;
    bool caches = false;
  };

  static Tensor inspect(const SeenTensor& seen);
  static uint64_t contents_key(const Tensor& tensor, const StorageEntry& entry);
  void summarise(const Tensor& tensor, const StorageEntry* entry, Staging how,
                 TensorValues& values);
  SummaryCache::Slot* cache_slot(const Tensor& tensor, const StorageEntry& entry, uint64_t& key);
  void summarise_part(const Argument& argument, TensorValues& values);
  StorageEntry* look_at(Argument& argument, const CallTraits& traits);
  void read(const OperatorTraits& op, Argument& argument, const CallTraits& traits);
  void read_after(const OperatorTraits& op, Argument& argument, const CallTraits& traits);
  bool begin_part(const OperatorTraits& op, std::span<const c10::IValue> arguments,
                  Argument& argument, const CallTraits& traits);
  void end_gather(const OperatorTraits& op, Argument& argument, const TensorValues* result,
                  const CallTraits& traits);
  TensorValues end_write(const OperatorTraits& op, Argument& argument, const CallTraits& traits);
  TensorValues written(const Tensor& tensor, Write write);
  void end_results(const OperatorTraits& op, std::span<const SeenTensor> results,
                   const OpenCall& call);

  // device_values.cpp
  void stage(const Tensor& tensor, const StorageEntry* entry, Staging how, TensorValues& values);
  void stage_temporary(at::Tensor tensor, TensorValues& values);
  void launch(uint64_t& suspect);
  void watch_filling(const TensorMemory& memory, const StorageEntry& entry);
  bool is_filled(const TensorMemory& memory, const StorageEntry& entry);
  static bool can_read_late(const OperatorTraits& op, const Argument& argument,
                            std::span<const Argument> all);
  void read_on_device(const OperatorTraits& op, const OpenCall& call);
  void read_late(const OpenCall& call);
  const Argument* source_in_flight(size_t position) const;
  void summarise_arriving(const TensorMemory& destination, const Argument& source,
                          TensorValues& values);
  bool read_arriving(Argument& argument, const OperatorTraits& op);

  std::vector<OpenCall> calls_;
  std::vector<Argument> arguments_;  // The arguments of all open calls.
  std::vector<TensorValues> ended_;
  std::vector<Output> outputs_;
  uint64_t random_state_ = 0;
  uint64_t settings_ = 0;
  bool alarming_ = false;
  SummaryCache cache_;
  bool wrote_floats_ = false;
  SummaryQueue queue_;
  std::vector<at::Tensor> temporaries_;  // Those that are staged.
};

}  // namespace torchtap::adapter
