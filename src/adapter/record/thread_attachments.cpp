// How a ThreadRecorder joins and leaves recordings, and passes from one thread to the next.
#include "adapter/record/observer.h"
#include "adapter/record/thread_recorder.h"

namespace torchtap::adapter {

void ThreadRecorder::attach(std::shared_ptr<Recording> recording) {
  const std::scoped_lock lock(lock_);
  attachments_.emplace_back(std::move(recording));
  attachments_changed();
}

std::optional<Attachment> ThreadRecorder::detach(const Recording& recording) {
  const std::scoped_lock lock(lock_);
  const auto found = std::ranges::find_if(
      attachments_, [&](const Attachment& known) { return &known.recording() == &recording; });
  if (found == attachments_.end()) return std::nullopt;
  std::optional<Attachment> detached = std::move(*found);
  attachments_.erase(found);
  attachments_changed();
  return detached;
}

void ThreadRecorder::attachments_changed() {
  void (*flush)() = nullptr;
  uint64_t wants = 0;
  capturer_.reset();
  for (const Attachment& attachment : attachments_) {
    const RecordingOptions& options = attachment.recording().options();
    if (options.consumer) flush = options.consumer->flush;
    if (attachment.recording().capturer()) capturer_ = attachment.recording().capturer();
    if (attachment.recording().follows_parent()) wants |= kFollowsParent;
    wants |= kWantsCalls | options.recorded | (options.stop_on_nan ? kWantsAlarms : 0);
  }
  flush_ = flush;
  wants_ = wants | (capturer_ ? kWantsCaptures : 0);
}

void ThreadRecorder::prepare(uint64_t recording) {
  unmute();  // The recording may have started within a kernel that is written in Python.
  const std::scoped_lock lock(lock_);
  for (Attachment& attachment : attachments_) {
    if (attachment.recording().id() == recording) attachment.prepare();
  }
}

void ThreadRecorder::flush() {
  const std::scoped_lock lock(lock_);
  for (Attachment& attachment : attachments_) attachment.flush();
}

[[gnu::noinline]] void ThreadRecorder::follow_parent() {
  bool changed = false;
  {
    const std::scoped_lock lock(lock_);
    for (const Attachment& attachment : attachments_) {
      changed |= attachment.recording().follow_parent();
    }
  }
  if (changed) windows_changed();
}

[[gnu::noinline, gnu::cold]] void ThreadRecorder::fail(const std::exception& error) {
  const std::scoped_lock lock(lock_);
  for (const Attachment& attachment : attachments_) attachment.recording().fail(error);
}

void ThreadRecorder::thread_ended() {
  values_.unwind(0);
  replay_.unwind(0);
  drafts_.clear();
  const std::scoped_lock lock(lock_);
  for (Attachment& attachment : attachments_) attachment.change_thread();
  skipped_depth_ = 0;
  frames_.clear();
  arguments_.clear();
  regions_.clear();
  collectives_.clear();
  accumulation_ = {};
  step_ = {};
  step_event_ = nullptr;
  raised_ = Raised::kNo;
  callbacks_ = {};
  origins_.thread_ended();
}

void ThreadRecorder::forget_tensors(DroppedStorages& dropped) {
  const std::scoped_lock lock(lock_);
  ids_.clear(dropped);
}

}  // namespace torchtap::adapter
