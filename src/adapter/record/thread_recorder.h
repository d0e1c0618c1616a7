// The recorder's hot path. A ThreadRecorder keeps a stack of its thread's calls in progress. When a
// call begins, it
//
//   1. decides whether the call is inner, and skips it unless inner calls are wanted (route.h);
//   2. encodes the arguments as a signature (value_encoder.h);
//   3. finds the origin (origin_tracker.h) and the tensors' ids and names (identity/);
//   4. summarises or captures the arguments, if asked to (value_recorder.h, capturer.h),
//      and stores those that a replay would lack (replay_recorder.h);
//   5. appends a record to each active recording (recording.h);
//   6. turns torch's callbacks off, if all that is to come is inner (compat/callback_switch.h).
//
// The end of the call does the same for the results, and finds what autograd has saved
// (saved_tensors.h). It then prefetches for the next call (call_forecast.h). The other thread_*.cpp
// hold what most calls do not need, and kernel_call.cpp the calls that bypass the dispatcher.
#pragma once

#include <ATen/record_function.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "adapter/compat/callback_switch.h"
#include "adapter/identity/tensor_ids.h"
#include "adapter/record/call_forecast.h"
#include "adapter/record/capturer.h"
#include "adapter/record/collective.h"
#include "adapter/record/kernel_call.h"
#include "adapter/record/memory_watch.h"
#include "adapter/record/operator_table.h"
#include "adapter/record/origin_tracker.h"
#include "adapter/record/recording.h"
#include "adapter/record/replay_recorder.h"
#include "adapter/record/saved_tensors.h"
#include "adapter/record/value_encoder.h"
#include "adapter/record/value_recorder.h"
#include "base/spin_lock.h"

namespace torchtap::adapter {

class ThreadRecorder {
 public:
  // For the owning thread only. None of these throws.
  void begin(const at::RecordFunction& event, const c10::FunctionSchema& schema) {
    if (skipped_depth_ > 0) {
      ++skipped_depth_;
    } else {
      begin_call(event, schema);
    }
  }
  void end(const at::RecordFunction& event) {
    unmute();
    if (skipped_depth_ > 0) {
      --skipped_depth_;
    } else if (!frames_.empty()) {  // Empty in a child that was forked inside the call.
      end_call(event);
    }
  }
  void unmute() { callbacks_.unmute(); }
  // Events that are not operator calls: autograd's nodes and functions, and compiled regions.
  void begin_range(const at::RecordFunction& event);
  void end_range(const at::RecordFunction& event);
  void begin_scope(const at::RecordFunction& event);
  void end_optimizer_step(const at::RecordFunction& event);  // Before end_scope().
  void check_devices();                                      // When a step may have ended.
  void prepare(uint64_t recording);
  void thread_ended();
  // program.h describes these.
  NameId name_of(const at::Tensor& tensor);
  void give_name(const at::Tensor& tensor, NameId name, bool apart = false);
  bool record_event(EventKind kind, std::string_view name, int64_t number,
                    std::span<const at::Tensor* const> tensors);
  void mark_graph_replay();
  void address_taken(const at::Tensor& tensor);
  void storage_resized(c10::StorageImpl& storage);
  void end_setup(bool by_model);
  bool awaits_error() const { return raised_ != Raised::kNo; }
  // Whether the recorder's own code is running, whose allocations are not the program's.
  bool is_busy() const { return busy_; }
  // Writes the waiting memory events now. Only with `opens` does it start a stream for them.
  void write_memory_marker(bool opens);
  // kernel_call.h describes these.
  bool records_kernels() const;
  bool launches_declared_kernel() const { return kernel_.declared; }
  void begin_kernel(const KernelOperator& op, std::span<const KernelArgument> arguments);
  void end_kernel(const KernelOperator& op, bool raised);

  // For any thread.
  void end_scope(const at::RecordFunction& event);
  void write_error(Words note, bool from_other_thread);
  void collect_summaries(bool waits);
  void flush();
  void attach(std::shared_ptr<Recording> recording);
  std::optional<Attachment> detach(const Recording& recording);
  void forget_tensors(DroppedStorages& dropped);

 private:
  // Bits of `wants_`, which also holds the kRecorded flags of all active recordings.
  static constexpr uint64_t kWantsCalls = uint64_t{1} << 32;
  static constexpr uint64_t kWantsCaptures = uint64_t{1} << 33;
  static constexpr uint64_t kWantsAlarms = uint64_t{1} << 34;
  static constexpr uint64_t kFollowsParent = uint64_t{1} << 35;

  // Whether the last record is the end of a call that raised.
  enum class Raised : uint8_t { kNo, kYes, kInBackward };

  // A call in progress.
  struct Frame {
    // With a constructor, compilers store each field rather than start a slow string instruction.
    Frame(const c10::FunctionSchema& called, size_t arguments, const void* python_frame)
        : schema(&called), first_argument(arguments), tracked{.frame = python_frame} {}

    const c10::FunctionSchema* schema;
    const OperatorInfo* op = nullptr;  // Null if no recording was active when the call began.
    Route route;
    Role role = Role::kPassesOn;
    bool reentered = false;
    bool is_quiet = false;      // Autograd does nothing for it, so all its calls are inner.
    bool returns_self = false;  // torch does not pass on its result.
    bool has_values = false;
    bool has_replay = false;
    bool has_draft = false;
    bool has_collective = false;
    bool starts_pool = false;  // See Note [Borrowing torch's threads].
    uint32_t zero_fills = 0;   // Calls that the ZeroTensor fallback has yet to make.
    // The exceptions in flight at the start. A call without results has raised if there are more at
    // its end.
    int exceptions = 0;
    size_t first_argument;
    uint64_t first_id = 0;
    TrackedCall tracked;

    bool is_op() const { return role == Role::kKernel && !reentered; }
  };

  struct Draft {
    std::shared_ptr<Capturer> capturer;
    std::optional<CaptureDraft> draft;
  };

  struct RunningKernel {
    bool recorded = false;
    bool declared = false;
    bool has_replay = false;
    std::shared_ptr<Capturer> capturer;
  };

  // The AccumulateGrad node that is running, if its parameter has a name.
  struct Accumulation {
    const at::Tensor* parameter = nullptr;
    NameId gradient = 0;
    const void* python_frame = nullptr;
    size_t nodes = 0;  // How many nodes are running, including this one.
  };

  void fail(const std::exception& error);
  // Runs `action` without recording the calls that it makes. If it throws, the recordings stop.
  template <typename Action>
  void guarded(const Action& action) {
    skipped_depth_ = 1;
    busy_ = true;
    try {
      action();
    } catch (const std::exception& error) {
      fail(error);
    }
    busy_ = false;
    skipped_depth_ = 0;
  }
  uint64_t wants() const { return wants_.load(std::memory_order_relaxed); }

  void begin_call(const at::RecordFunction& event, const c10::FunctionSchema& schema);
  void end_call(const at::RecordFunction& event);
  bool made_by_kernel(const at::RecordFunction& event, const c10::FunctionSchema& schema);
  c10::DispatchKeySet dispatch_keys() const;
  bool is_quiet(const Frame& frame) const;
  bool resolves_argument(const Frame& parent, const at::RecordFunction& event) const;
  TrackedCall locate(const Text& op, const void* python_frame, size_t depth);
  void write_begin(const at::RecordFunction& event, Frame& frame);
  const StorageEntry* identify_arguments();
  bool is_sure_to_return(const Frame& frame, const c10::IValue& self) const;
  void advance_forecast(const Frame& frame, OperatorInfo& op, const StorageEntry* named);
  void count_zero_fills(Frame& frame) const;
  void list_uses(const OperatorInfo& op, size_t parameter);
  void begin_collective(const at::RecordFunction& event, const c10::FunctionSchema& schema,
                        Frame& frame);
  void end_collective(std::span<const c10::IValue> results, bool raised);
  void describe_worker_call(const Frame& frame);
  void write_end(const at::RecordFunction& event, Frame& frame, uint64_t time_ns);
  void begin_values(std::span<const c10::IValue> arguments, Frame& frame,
                    std::unique_lock<SpinLock>& lock);  // Releases it.
  const Findings& end_options(Frame& frame, bool raised, std::unique_lock<SpinLock>& lock,
                              uint64_t& time_ns);
  void end_values(Frame& frame, bool raised, Findings& findings);
  void write_marker(std::string_view kind, std::string_view name);
  void write_event(EventKind kind, std::string_view name, int64_t number,
                   std::span<const at::Tensor* const> tensors);
  void write_stored_marker(Attachment& attachment, const TrackedCall& tracked, Words note);
  std::vector<std::shared_ptr<Recording>> replayable_recordings();
  void store_blob(std::span<const uint8_t> bytes,
                  c10::function_ref<void(Attachment&, const Blob&)> write);
  void begin_replay(const OperatorTraits& op, const TrackedCall& tracked, bool can_rerun);
  void end_replay(const OperatorTraits& op, bool can_rerun);
  void show_storages(uint64_t first_id = UINT64_MAX);
  MemoryBatch take_memory_events(std::unique_lock<SpinLock>& lock, uint64_t& time_ns);
  bool leaves_memory_to_parent() const;
  SeenTensor see(const at::Tensor& tensor);
  void begin_accumulation(const void* python_frame);
  void name_gradient();
  bool makes_gradient(const Frame& frame) const;
  bool starts_unseeded_backward() const;
  void raise_alarm() const;
  void unwind_options(const Frame& frame, size_t open_values);
  void after_call();
  void run_chores();
  void follow_parent();
  void attachments_changed();

  // For --stop-on-nan. Any thread sets it, and the next Python thread that ends a call handles it.
  static inline constinit std::atomic<bool> alarm_is_due = false;
  // Set when backward() creates the initial gradient itself. That call shows the loss in the trace.
  static inline constinit std::atomic<bool> backward_is_seeded = false;

  // Only the owning thread uses these.
  size_t skipped_depth_ = 0;  // Open calls that are not recorded, mostly inner ones.
  bool busy_ = false;
  CallbackSwitch callbacks_;
  PlainVector<Frame> frames_;
  PlainVector<KnownTensor> arguments_;  // The tensor arguments of all frames.
  CallForecast forecast_;
  OperatorTable operators_;
  ValueEncoder encoder_;
  std::vector<Use> uses_;  // One for each of the encoder's tensors.
  PlainVector<TensorRef> references_;
  PlainVector<NamedTensor> names_;
  OriginTracker origins_;
  Findings findings_;  // Of the call that is ending, without those that need an option.
  SavedTensorFinder saved_;
  Accumulation accumulation_;
  OptimizerStep step_;
  const at::RecordFunction* step_event_ = nullptr;  // Null unless `step_` changes state.
  std::vector<std::shared_ptr<OpenCollective>> collectives_;
  WordBuffer scratch_;
  std::vector<const at::RecordFunction*> regions_;
  Findings all_findings_;
  ValueRecorder values_;
  ReplayRecorder replay_;
  MemoryWatch memory_;
  std::vector<MemoryEvent> memory_events_;
  std::vector<Draft> drafts_;
  std::vector<Word> capture_note_;
  RunningKernel kernel_;
  uint64_t steps_seen_ = 0;

  // Guards the members below. The owning thread takes it for every call, and other threads rarely.
  // Its holder never waits for the GIL or for a lock of the Observer.
  SpinLock lock_;
  std::vector<Attachment> attachments_;
  TensorIds ids_;
  std::shared_ptr<Capturer> capturer_;
  // Written under the lock and read without.
  std::atomic<uint64_t> wants_ = 0;
  std::atomic<Raised> raised_ = Raised::kNo;
  std::atomic<void (*)()> flush_ = nullptr;
};

}  // namespace torchtap::adapter
