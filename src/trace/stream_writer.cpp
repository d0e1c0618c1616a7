#include "trace/stream_writer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "trace/varint.h"

namespace torchtap {
namespace {

// Scalars that change at every step would grow the dictionaries for ever.
constexpr size_t kDictionaryEntries = size_t{1} << 15;
constexpr size_t kDictionaryWords = size_t{1} << 18;
static_assert(3 * (kDictionaryEntries + 1) <= kMaxSegmentDefinitions);

uint8_t* put_head(uint8_t* out, RecordKind kind, uint64_t operand) {
  return put_varint(out, operand << kRecordKindBits | static_cast<uint64_t>(kind));
}

constexpr size_t note_bytes(size_t words) { return (2 + words) * kMaxVarintBytes; }

uint8_t* put_note(uint8_t* out, NoteType type, Words words) {
  out = put_head(out, RecordKind::kNote, static_cast<uint64_t>(type));
  out = put_varint(out, words.size());
  for (const Word word : words) out = put_varint(out, zigzag(word));
  return out;
}

// Activations lie close to the newest id and parameters close to zero: take the shorter spelling.
uint8_t* put_reference(uint8_t* out, const TensorRef& tensor, uint64_t newest_id) {
  const uint64_t distance = zigzag(tensor.id - newest_id);
  const uint64_t head =
      tensor.id < distance ? tensor.id << kRefFlagBits | kRefAbsolute : distance << kRefFlagBits;
  if (tensor.storage == tensor.id && tensor.offset == 0) return put_varint(out, head);
  out = put_varint(out, head | kRefHasStorageFields);
  out = put_varint(out, zigzag(tensor.id - tensor.storage));
  return put_varint(out, zigzag(static_cast<uint64_t>(tensor.offset)));
}

}  // namespace

StreamWriter::StreamWriter(std::unique_ptr<Sink> sink, const StreamOptions& options)
    : sink_(std::move(sink)), options_(options) {}

void StreamWriter::set_thread(const ThreadInfo& thread) {
  thread_ = thread;
  if (segment_open_) write_thread();
}

void StreamWriter::begin(Words definition, const Event& arguments) {
  if (bytes_left_ == 0) [[unlikely]] {
    next_segment(arguments.time_ns);
  }
  const uint64_t hash = hash_words(arguments.signature);
  const auto known = arguments_.find(arguments.signature, hash);
  write_event(RecordKind::kBegin,
              known ? *known : define_arguments(definition, arguments.signature, hash), arguments);
  ++open_calls_;
}

void StreamWriter::end(const Event& results) {
  if (bytes_left_ == 0) [[unlikely]] {
    next_segment(results.time_ns);
  }
  const uint64_t hash = hash_words(results.signature);
  const auto known = results_.find(results.signature, hash);
  write_event(RecordKind::kEnd,
              known ? *known : define(NoteType::kResults, results_, results.signature, hash),
              results);
  --open_calls_;
}

void StreamWriter::close(CloseReason reason, uint64_t streams, uint64_t lost_calls) {
  if (segment_open_) write_close(reason, streams, lost_calls);
  sink_.reset();
}

void StreamWriter::write_event(RecordKind kind, uint32_t signature, const Event& event) {
  uint8_t* const start = sink_->reserve((2 + 3 * event.tensors.size()) * kMaxVarintBytes);
  const uint64_t time_ns = std::max(event.time_ns, time_ns_);
  uint8_t* out = put_varint(put_head(start, kind, signature), time_ns - time_ns_);
  time_ns_ = time_ns;
  uint64_t newest_id = newest_id_;
  for (const TensorRef& tensor : event.tensors) {
    out = put_reference(out, tensor, newest_id);
    newest_id = std::max(newest_id, tensor.id);
  }
  newest_id_ = newest_id;
  bytes_left_ -= std::min(bytes_left_, static_cast<size_t>(out - start));
  sink_->commit(out);
}

void StreamWriter::write_note(NoteType type, Words words) {
  uint8_t* const start = sink_->reserve(note_bytes(words.size()));
  const uint8_t* const end = put_note(start, type, words);
  bytes_left_ -= std::min(bytes_left_, static_cast<size_t>(end - start));
  sink_->commit(end);
}

void StreamWriter::write_close(CloseReason reason, uint64_t streams, uint64_t lost_calls) {
  const std::array words{static_cast<Word>(reason), streams, lost_calls};
  static_assert(note_bytes(words.size()) <= Sink::kGuaranteedBytes);
  segment_open_ = false;
  sink_->commit(put_note(sink_->reserve_last(), NoteType::kClose, words));
}

void StreamWriter::write_thread() {
  write_note(NoteType::kThread, std::array{thread_.number, static_cast<Word>(thread_.tid)});
}

[[gnu::noinline]] uint32_t StreamWriter::define_arguments(Words definition, Words signature,
                                                          uint64_t hash) {
  const uint64_t operator_hash = hash_words(definition.first(1));
  if (!operators_.find(definition, operator_hash)) {
    define(NoteType::kOperator, operators_, definition, operator_hash);
  }
  return define(NoteType::kArguments, arguments_, signature, hash);
}

[[gnu::noinline]] uint32_t StreamWriter::define(NoteType type, SignatureTable& table,
                                                Words signature, uint64_t hash) {
  write_note(type, signature);
  const uint32_t number = table.insert(signature, hash);
  if (table.size() >= kDictionaryEntries || table.word_count() >= kDictionaryWords) bytes_left_ = 0;
  return number;
}

[[gnu::noinline]] void StreamWriter::next_segment(uint64_t time_ns) {
  if (segment_open_) write_close(CloseReason::kContinues, 0, 0);
  sink_->open_segment(next_sequence_);
  operators_.clear();
  arguments_.clear();
  results_.clear();
  bytes_left_ = options_.segment_bytes;
  time_ns_ = std::max(time_ns, time_ns_);
  newest_id_ = 0;

  const ProcessInfo& process = options_.process;
  WordBuffer header;
  header.append(std::array{process.token, static_cast<Word>(process.pid),
                           static_cast<Word>(process.rank),
                           static_cast<Word>(process.start_unix_ns), options_.stream,
                           next_sequence_++, open_calls_, time_ns_});
  header.append(options_.vocabulary);
  write_note(NoteType::kSegment, header.words());
  segment_open_ = true;
  write_thread();
}

}  // namespace torchtap
