// The part of a ThreadRecorder that writes what its ReplayRecorder finds.
//
// The data of an argument goes into a marker of its own, which ends before the call begins. A
// reader sees calls as they end, and a nested call or another thread may rely on that data first.
#include "adapter/record/thread_recorder.h"

namespace torchtap::adapter {

// A copy, so that files are written without the lock.
std::vector<std::shared_ptr<Recording>> ThreadRecorder::replayable_recordings() {
  const std::scoped_lock lock(lock_);
  std::vector<std::shared_ptr<Recording>> recordings;
  for (const Attachment& attachment : attachments_) {
    const Recording& recording = attachment.recording();
    if (attachment.wants(kRecordedReplay) && !recording.failed() &&
        (recording.in_window() || attachment.in_call())) {
      recordings.push_back(attachment.shared_recording());
    }
  }
  return recordings;
}

// Stores `bytes` in each recording, and calls `write` with its attachment and blob under the lock.
void ThreadRecorder::store_blob(std::span<const uint8_t> bytes,
                                c10::function_ref<void(Attachment&, const Blob&)> write) {
  for (const auto& recording : replayable_recordings()) {
    const Blob blob = recording->data().put(bytes);
    const std::scoped_lock lock(lock_);
    for (Attachment& attachment : attachments_) {
      if (&attachment.recording() == recording.get()) write(attachment, blob);
    }
  }
}

void ThreadRecorder::begin_replay(const OperatorTraits& op, const TrackedCall& tracked,
                                  bool can_rerun) {
  replay_.begin(op, values_, can_rerun, [&](StoredPiece piece, std::span<const uint8_t> bytes) {
    store_blob(bytes, [&](Attachment& attachment, const Blob& blob) {
      piece.blob = blob;
      write_stored_marker(attachment, tracked, piece.note());
    });
  });
}

void ThreadRecorder::end_replay(const OperatorTraits& op, bool can_rerun) {
  auto ending =
      replay_.end(op, values_, can_rerun, [&](StoredPiece piece, std::span<const uint8_t> bytes) {
        store_blob(bytes, [&](Attachment& attachment, const Blob& blob) {
          piece.blob = blob;
          if (attachment.in_call()) attachment.add_note(NoteType::kStored, piece.note());
        });
      });
  values_.release_outputs();
  if (ending.note.empty()) return;
  store_blob(ending.random_state, [&](Attachment& attachment, const Blob& blob) {
    ending.note.random_state = blob;
    if (attachment.in_call()) attachment.add_note(NoteType::kReplay, ending.note.note());
  });
}

void ThreadRecorder::address_taken(const at::Tensor& tensor) {
  if ((wants() & kRecordedReplay) == 0 || skipped_depth_ > 0) return;
  guarded([&] { ReplayRecorder::address_taken(*tensor.unsafeGetTensorImpl()); });
}

}  // namespace torchtap::adapter
