#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/varint.h"
#include "core/reader/call.h"
#include "core/reader/event_history.h"
#include "core/reader/segment.h"

namespace torchtap::reader {

struct CloseNote {
  uint64_t reason = 0;  // A CloseReason, or one that a later version adds.
  uint64_t streams = 0;
  uint64_t lost_calls = 0;

  bool is(CloseReason expected) const { return reason == static_cast<uint64_t>(expected); }
};

// Turns the records of one stream into calls. Invalid records throw Damage.
class Decoder {
 public:
  // Ids are drawn from `next_id`, which the streams of a trace share. Times are given from
  // `start_unix_ns`.
  // A `rank` that is not negative replaces that of the segments.
  Decoder(uint64_t& next_id, int64_t start_unix_ns, int64_t rank = -1)
      : next_id_(&next_id), start_unix_ns_(start_unix_ns), rank_(rank) {}

  // `handler` receives the words of each note of deferred summaries, their weighted sums, and
  // the tickets whose memory was filled.
  void on_deferred(std::function<void(Words, Words, Words)> handler) {
    on_deferred_ = std::move(handler);
  }

  // Calls that begin before this time on their process's clock are setup.
  void set_setup_end(uint64_t time_ns) { setup_end_ns_ = time_ns; }

  // Whether the records to come may still say why `call` raised.
  bool awaits_error(const Call& call) const { return call.error && call.error == awaited_error_; }

  // What to add to a time on the process's clock to get a time of a Call.
  uint64_t clock_offset_ns() const { return clock_offset_ns_; }

  // Reads on until a call ends and returns it, or returns null when `records` is used up. The call
  // is valid until this decoder is next used.
  Call* next(ByteReader& records);

  // Removes and returns the innermost call that has not ended, if any.
  Call* next_unfinished();

  // Forgets the current segment and the open calls, after records were lost.
  void reset();

  // The close note of the latest segment, once it has been read.
  const std::optional<CloseNote>& closed() const { return closed_; }

  // Reads the segment note that `records` starts with.
  static SegmentHeader read_header(ByteReader records);

 private:
  Call* read_record(uint64_t head, ByteReader& records);
  void remember(uint64_t head, EventHistory::Bytes record);
  Call* repeat_event(uint64_t time_delta);
  void begin_call(uint64_t signature, ByteReader& records);
  Call* end_call(uint64_t signature, ByteReader& records);
  Call* pop();
  Call& innermost();
  void read_context(uint64_t operand, ByteReader& records);
  void read_name(uint64_t number, std::vector<const TensorName*>& names);
  uint64_t read_node(uint64_t number);
  void read_note(uint64_t type, ByteReader& records);
  void read_memory(ByteReader& records);
  void open_segment(SegmentHeader header);
  void read_event(size_t tensor_count, ByteReader& records, std::vector<TensorRef>& tensors);
  Segment& segment() const;
  Call& push();

  uint64_t* next_id_;
  int64_t start_unix_ns_;
  int64_t rank_;
  std::function<void(Words, Words, Words)> on_deferred_;
  std::shared_ptr<Segment> segment_;
  std::optional<CloseNote> closed_;
  ThreadInfo thread_;
  uint64_t time_ns_ = 0;
  uint64_t clock_offset_ns_ = 0;
  uint64_t setup_end_ns_ = 0;
  // Shared by the calls that have just raised. An error note may follow their ends, and fills it.
  std::shared_ptr<CallError> awaited_error_;
  bool has_repeats_ = false;
  EventHistory history_;
  std::optional<uint64_t> repeat_delta_;  // Replaces the time delta of the event being repeated.
  uint64_t newest_id_ = 0;
  CallKey next_key_;
  CallContext context_;
  uint64_t last_node_ = 0;
  uint64_t settings_ = 0;
  std::vector<uint64_t> weighted_sums_;  // For the summaries that come next.
  std::vector<Word> deferred_sums_;
  std::vector<Word> deferred_filled_;
  ValuesCodec values_;
  MemoryCursor memory_;
  // The first `depth_` are open. One without arguments began in a segment that is lost.
  std::vector<Call> stack_;
  size_t depth_ = 0;
};

}  // namespace torchtap::reader
