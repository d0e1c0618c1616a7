#pragma once

#include <ATen/record_function.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "adapter/identity/tensor_ids.h"
#include "adapter/record/capturer.h"
#include "adapter/record/operator_table.h"
#include "adapter/record/origin_tracker.h"
#include "adapter/record/recording.h"
#include "adapter/record/value_encoder.h"
#include "adapter/record/value_recorder.h"
#include "base/spin_lock.h"

namespace torchtap::adapter {

// Follows the calls of one thread, and writes them to each recording that is on.
class ThreadRecorder {
 public:
  // For the thread itself. None of these throws.
  void begin(const at::RecordFunction& event, const c10::FunctionSchema& schema) {
    if (skipped_depth_ > 0) {
      ++skipped_depth_;
    } else {
      begin_call(event, schema);
    }
  }
  void end(const at::RecordFunction& event) {
    if (skipped_depth_ > 0) {
      --skipped_depth_;
    } else if (!frames_.empty()) {  // Empty in a child that was forked inside the call.
      end_call(event);
    }
  }
  // Events that are no calls: autograd's nodes and functions, and compiled regions.
  void begin_range(const at::RecordFunction& event);
  void end_range(const at::RecordFunction& event);
  void begin_scope(const at::RecordFunction& event);
  void prepare(uint64_t recording);
  void thread_ended();

  // For any thread.
  void end_scope(const at::RecordFunction& event);
  void fetch_summaries();
  void flush();
  void attach(std::shared_ptr<Recording> recording);
  std::optional<Attachment> detach(const Recording& recording);
  void forget_tensors(DroppedStorages& dropped);

 private:
  // What any of the recordings wants, beside the kRecorded flags.
  static constexpr uint64_t kWantsCalls = uint64_t{1} << 32;
  static constexpr uint64_t kWantsCaptures = uint64_t{1} << 33;
  static constexpr uint64_t kWantsAlarms = uint64_t{1} << 34;

  // A call in progress.
  struct Frame {
    const c10::FunctionSchema* schema = nullptr;
    const OperatorInfo* op = nullptr;  // Null if no recording was on when the call began.
    Route route;
    Role role = Role::kPassesOn;
    bool reentered = false;
    bool has_values = false;
    bool has_draft = false;
    uint32_t zero_fills = 0;  // Calls that the ZeroTensor fallback has yet to make.
    int exceptions = 0;       // In flight at the start, for a call that returns nothing.
    size_t first_argument = 0;
    uint64_t first_id = 0;
    Whereabouts at;

    bool is_op() const { return role == Role::kKernel && !reentered; }
  };

  struct Draft {
    std::shared_ptr<Capturer> capturer;
    std::optional<CaptureDraft> draft;
  };

  template <typename Action>
  void guarded(const Action& action);
  uint64_t wants() const { return wants_.load(std::memory_order_relaxed); }

  void begin_call(const at::RecordFunction& event, const c10::FunctionSchema& schema);
  void end_call(const at::RecordFunction& event);
  bool made_by_kernel(const at::RecordFunction& event, const c10::FunctionSchema& schema);
  bool resolves_argument(const Frame& parent, const at::RecordFunction& event) const;
  Whereabouts locate(const Text& op, const void* python_frame, size_t depth);
  void write_begin(const at::RecordFunction& event, Frame& frame);
  void write_end(const at::RecordFunction& event, Frame& frame, uint64_t time_ns);
  void begin_values(std::span<const c10::IValue> arguments, Frame& frame);
  void end_values(Frame& frame, Findings& findings);
  void write_marker(std::string_view kind, std::string_view name);
  void after_call();
  void attachments_changed();

  // The thread's alone.
  size_t skipped_depth_ = 0;  // Calls in progress that are not followed: inner ones, mostly.
  std::vector<Frame> frames_;
  std::vector<KnownTensor> arguments_;  // Those of all frames.
  OperatorTable operators_;
  ValueEncoder encoder_;
  std::vector<Use> uses_;  // Of the encoder's tensors.
  std::vector<TensorRef> references_;
  OriginTracker origins_;
  std::vector<const at::RecordFunction*> regions_;
  ValueRecorder values_;
  std::vector<Draft> drafts_;
  std::vector<Word> capture_note_;
  uint64_t steps_seen_ = 0;

  // Guards the members below. The owning thread takes it for every call, and other threads rarely.
  // Its holder never waits for the GIL or for a lock of the Observer.
  SpinLock lock_;
  std::vector<Attachment> attachments_;
  TensorIds ids_;
  std::shared_ptr<Capturer> capturer_;
  // Written under the lock and read without.
  std::atomic<uint64_t> wants_ = 0;
  std::atomic<void (*)()> flush_ = nullptr;
};

}  // namespace torchtap::adapter
