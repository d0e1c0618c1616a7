// Follows one collective from its call to its completion.
//
// A process group carries out a collective on its own threads, under a copy of the caller's
// thread-local state. So the OpenCollective is put into that state for the length of the call. The
// workers' calls and the end of the collective's profiler range then find it there. By then the
// call has been written, so the completion goes to a slot of a separate file.
#pragma once

#include <ATen/core/function_schema.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "adapter/record/recording.h"

namespace torchtap::adapter {

class OpenCollective final : public c10::DebugInfoBase {
 public:
  // Null if the operator takes no process group.
  static std::shared_ptr<OpenCollective> of(const c10::FunctionSchema& schema,
                                            std::span<const c10::IValue> arguments);

  // The collective that this thread is calling or carrying out, or null.
  static OpenCollective* current();

  // Makes `collective` current, and writes its note for the innermost open call of each attachment.
  static void enter(const std::shared_ptr<OpenCollective>& collective,
                    std::span<Attachment> attachments);
  // At the end of that call, which raised unless it has `results`.
  void leave(std::span<const c10::IValue> results, bool raised);

  // Writes the note again, for the innermost open call of `attachment`.
  void describe(Attachment& attachment, bool worker) const;

  // For the end of an asynchronous profiler range, on any thread.
  void range_ended() const;

 private:
  struct Entry {
    std::shared_ptr<Recording> recording;
    uint64_t number;
    Word slot;  // As in the note.
  };

  void complete(bool failed) const;

  std::vector<Word> facts_;  // The note, from the sequence number on.
  std::vector<Entry> entries_;
  bool tells_completion_ = false;
  bool blocks_ = false;  // It has completed when its call returns.
  bool point_to_point_ = false;
  std::atomic<const void*> work_ = nullptr;
  std::shared_ptr<c10::ThreadLocalDebugInfo> outer_state_;
};

}  // namespace torchtap::adapter
