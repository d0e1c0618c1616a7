// What a ThreadRecorder does for a call only if a recording's options ask for it.
#include "adapter/device/scan_threads.h"
#include "adapter/record/observer.h"
#include "adapter/record/thread_recorder.h"

namespace torchtap::adapter {

// For the tensors that the encoder has just found in a parameter.
[[gnu::noinline]] void ThreadRecorder::list_uses(const OperatorInfo& op, size_t parameter) {
  uses_.resize(encoder_.tensors().size(), op.traits.uses[parameter]);
}

[[gnu::noinline]] void ThreadRecorder::begin_values(std::span<const c10::IValue> arguments,
                                                    Frame& frame,
                                                    std::unique_lock<SpinLock>& lock) {
  frame.has_draft = capturer_ && frame.role == Role::kKernel;
  if (frame.has_draft) drafts_.push_back({capturer_, {}});
  lock.unlock();
  const OperatorTraits& op = frame.op->traits;
  if (frame.has_draft) {
    Draft& last = drafts_.back();
    last.draft = last.capturer->begin(*frame.schema, op, arguments, encoder_.tensors(), uses_);
  }
  const bool reads_out = op.has(kOperatorReadsOut) && frames_.size() == 1;
  if ((wants() & kRecordedValues) == 0 || (frame.role != Role::kKernel && !reads_out)) return;
  const bool root =
      op.seeds_backward && frame.tracked.origin->starts_backward && !frame.tracked.in_node;
  if (root) backward_is_seeded = true;
  frame.has_values = true;
  const bool replayable = (wants() & kRecordedReplay) != 0;
  values_.begin(op, arguments, encoder_.tensors(), uses_,
                {origins_.compiled() && frame.tracked.origin->record.fusion == nullptr, root,
                 origins_.accumulates_gradient(), replayable});
  frame.starts_pool = op.always_parallel && values_.reads_large_cpu_tensor() &&
                      !has_noted_parallel_operator() &&
                      frame.op->routes.is_plain_cpu(dispatch_keys());
  if (!replayable) return;
  frame.has_replay = true;
  replay_.note_storage_argument(arguments);
  begin_replay(op, frame.tracked,
               op.can_rerun && !frame.route.handler &&
                   are_plain_values(encoder_.words().words().subspan(2)));
}

// Returns `findings_` with what the recordings' options add.
[[gnu::noinline]] const Findings& ThreadRecorder::end_options(Frame& frame, bool raised,
                                                              std::unique_lock<SpinLock>& lock,
                                                              uint64_t& time_ns) {
  all_findings_ = findings_;
  if ((wants() & kRecordedMemory) != 0) show_storages(frame.first_id);
  if (frame.has_values || frame.has_draft) {
    lock.unlock();
    end_values(frame, raised, all_findings_);
    lock.lock();
  }
  if ((wants() & kRecordedMemory) != 0 && frame.role != Role::kInner &&
      !leaves_memory_to_parent()) {
    all_findings_.memory = take_memory_events(lock, time_ns);
  }
  return all_findings_;
}

[[gnu::noinline]] void ThreadRecorder::end_values(Frame& frame, bool raised, Findings& findings) {
  // A mode or subclass has called the operator again, and that nested call has the summaries.
  if (frame.reentered) return;
  if (frame.starts_pool && !raised) note_parallel_operator();
  if (frame.has_values) {
    values_.end(frame.op->traits, encoder_.tensors());
    findings.values = values_.values();
    findings.random_state = values_.random_state();
    findings.settings = values_.settings();
    if (values_.alarming()) raise_alarm();
  }
  if (frame.has_replay) {
    end_replay(frame.op->traits, !raised && are_plain_values(encoder_.words().words().subspan(1)));
  }
  if (frame.has_draft) {
    const Draft& last = drafts_.back();
    capture_note_ =
        last.capturer->end(last.draft, frame.tracked.origin->record.key ^ frame.op->name.key,
                           frames_.size() > 1 && frames_[frames_.size() - 2].role == Role::kKernel,
                           last.capturer->wants_non_finite(last.draft) && frame.has_values &&
                               values_.made_non_finite());
    findings.capture = capture_note_;
  }
}

[[gnu::noinline]] void ThreadRecorder::unwind_options(const Frame& frame, size_t open_values) {
  if (frame.has_values && open_values > 0) values_.unwind(open_values - 1);
  if (frame.has_replay) replay_.unwind(replay_.depth() - 1);
  if (frame.has_draft) drafts_.pop_back();
}

void ThreadRecorder::raise_alarm() const {
  if ((wants() & kWantsAlarms) != 0) alarm_is_due = true;
}

[[gnu::noinline]] void ThreadRecorder::run_chores() {
  if (const auto flush = flush_.load(std::memory_order_relaxed)) guarded(flush);
  if (values_.queue().last_ticket() != 0) [[unlikely]] {
    const uint64_t steps = Recording::steps_of_all();
    const bool stepped = std::exchange(steps_seen_, steps) != steps;
    // --stop-on-nan waits between steps, so that the program does not go on to save bad weights.
    if (stepped || values_.queue().is_due()) {
      guarded([&] { collect_all_summaries(stepped && (wants() & kWantsAlarms) != 0); });
    }
  }
  if (alarm_is_due.load(std::memory_order_relaxed) && frames_.empty()) [[unlikely]] {
    guarded([] {
      // The origin may be on another thread, such as autograd's for a device.
      collect_all_summaries(true);
      if (alarm_is_due.exchange(false) && !run_alarm_handler()) alarm_is_due = true;
    });
  }
}

void ThreadRecorder::check_devices() {
  if (values_.queue().last_ticket() != 0 && frames_.empty() && skipped_depth_ == 0) after_call();
}

[[gnu::noinline]] void ThreadRecorder::collect_summaries(bool waits) {
  values_.queue().collect(waits, [this](const Delivery& delivery) {
    if (delivery.alarm) raise_alarm();
    const std::scoped_lock lock(lock_);
    for (Attachment& attachment : attachments_) attachment.resolve(delivery);
  });
}

}  // namespace torchtap::adapter
