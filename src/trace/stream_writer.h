#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "trace/format.h"
#include "trace/signature_table.h"
#include "trace/sink.h"
#include "trace/words.h"

namespace torchtap {

struct StreamOptions {
  ProcessInfo process;
  uint64_t stream = 0;
  // The end of the segment note: torch's version and the names of its enums. Outlives the writer.
  Words vocabulary;
  // A segment ends when it passes this size or its dictionaries fill up.
  size_t segment_bytes = size_t{8} << 20;
};

// One half of a call: its arguments or its results.
struct Event {
  Words signature;
  std::span<const TensorRef> tensors;
  uint64_t time_ns;
};

// Encodes the calls of one thread at a time. A call whose signatures were seen before costs no
// allocation and no lock. After any method throws, only close() may be called.
class StreamWriter {
 public:
  StreamWriter(std::unique_ptr<Sink> sink, const StreamOptions& options);

  // Names the thread that makes the calls from here on.
  void set_thread(const ThreadInfo& thread);

  // `definition` is the operator note of the operator whose number starts the signature.
  void begin(Words definition, const Event& arguments);
  void end(const Event& results);

  uint64_t open_calls() const { return open_calls_; }

  // `streams` is how many the process wrote, so that a reader notices a missing one.
  void close(CloseReason reason, uint64_t streams, uint64_t lost_calls);

 private:
  void write_event(RecordKind kind, uint32_t signature, const Event& event);
  void write_note(NoteType type, Words words);
  void write_close(CloseReason reason, uint64_t streams, uint64_t lost_calls);
  void write_thread();
  uint32_t define_arguments(Words definition, Words signature, uint64_t hash);
  uint32_t define(NoteType type, SignatureTable& table, Words signature, uint64_t hash);
  void next_segment(uint64_t time_ns);

  std::unique_ptr<Sink> sink_;
  StreamOptions options_;
  ThreadInfo thread_;
  uint64_t open_calls_ = 0;
  uint64_t next_sequence_ = 0;

  // The state of the current segment.
  SignatureTable operators_;
  SignatureTable arguments_;
  SignatureTable results_;
  bool segment_open_ = false;
  size_t bytes_left_ = 0;  // Zero when the next event must start a new segment.
  uint64_t time_ns_ = 0;
  uint64_t newest_id_ = 0;
};

}  // namespace torchtap
