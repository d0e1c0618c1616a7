// The notes that a StreamWriter writes: segments, definitions, and facts that few calls have.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "format/record_head.h"
#include "format/stream_writer.h"
#include "format/values.h"

namespace torchtap::format {
namespace {

// A segment ends when its dictionaries reach these sizes. Otherwise scalar arguments that change at
// every step would grow them without limit.
constexpr size_t kDictionaryEntries = size_t{1} << 15;
constexpr size_t kDictionaryWords = size_t{1} << 19;
static_assert(kDictionaryEntries + 2 * kMaxStackFrames + kMaxScopes + 64 <= kMaxSegmentDefinitions);

constexpr size_t note_bytes(size_t words) { return (2 + words) * kMaxVarintBytes; }

// Most words of a note are eight characters of text, which take nine or ten bytes.
uint8_t* put_word(uint8_t* out, uint64_t value) {
  constexpr unsigned kLowBits = 56;
  if (value >> kLowBits != 0) {
    uint64_t groups = (value & 0x0fffffff) | (value << 4 & 0x0fffffff00000000);
    groups = (groups & 0x00003fff00003fff) | (groups << 2 & 0x3fff00003fff0000);
    groups =
        (groups & 0x007f007f007f007f) | (groups << 1 & 0x7f007f007f007f00) | 0x8080808080808080;
    std::memcpy(out, &groups, sizeof groups);
    out += sizeof groups;
    value >>= kLowBits;
  }
  return put_varint(out, value);
}

uint8_t* put_note(uint8_t* out, NoteType type, Words words) {
  out = put_head(out, RecordKind::kNote, static_cast<uint64_t>(type));
  out = put_varint(out, words.size());
  for (const Word word : words) out = put_word(out, zigzag(word));
  return out;
}

}  // namespace

void StreamWriter::set_thread(const ThreadInfo& thread) {
  thread_ = thread;
  if (segment_open_) write_thread();
}

void StreamWriter::resolve(uint64_t first_ticket, std::span<const Summary> summaries,
                           Words filled) {
  if (!segment_open_) return;
  WordBuffer note;
  WordBuffer weighted_sums;
  note.push(first_ticket);
  for (const Summary& summary : summaries) {
    const auto words = std::bit_cast<SummaryWords>(summary);
    note.append(Words(words).first(kDeferredWords));
    weighted_sums.push(words.back());
  }
  if (!filled.empty()) write_note(NoteType::kDeferredFilled, filled);
  write_note(NoteType::kDeferredWeightedSums, weighted_sums.words());
  write_note(NoteType::kDeferred, note.words());
}

void StreamWriter::close(CloseReason reason, uint64_t streams, uint64_t lost_calls) {
  if (segment_open_) write_close(reason, streams, lost_calls);
  sink_.reset();
}

[[gnu::noinline]] void StreamWriter::define_name(NameId id) {
  if (id >= name_numbers_.size()) name_numbers_.resize(size_t{2} * id);
  const NameRecord& record = name_record(id);
  note_.clear();
  put_text(note_, record.name.view);
  note_.append(std::array<Word, 3>{static_cast<Word>(record.kind) | (record.shard ? kNameShard : 0),
                                   record.stem, record.model});
  put_text(note_, record.model_class.view);
  name_bytes_ += note_.words().size_bytes();
  if (name_bytes_ > kMaxSegmentNameBytes) return;
  if (name_bytes_ > kMaxSegmentNameBytes / 2) bytes_left_ = 0;
  write_note(NoteType::kName, note_.words());
  name_numbers_[id] = ++names_;
}

[[gnu::noinline]] uint32_t StreamWriter::define_text(const Text& text) {
  text_note_.clear();
  put_text(text_note_, text.view);
  return define(NoteType::kText, texts_, text_note_.words(), text.key);
}

[[gnu::noinline]] uint32_t StreamWriter::define_origin(const OriginRecord& origin) {
  note_.clear();
  const auto add = [&](const LocationRecord& location) {
    note_.append(
        std::array<Word, 3>{number_of(location.file), location.line, number_of(location.function)});
  };
  for (const Text* text : {&origin.api, &origin.module, &origin.module_class, &origin.root_class}) {
    note_.push(number_of(*text));
  }
  add(origin.source);
  note_.push(origin.stack.size());
  for (const LocationRecord& frame : origin.stack) add(frame);
  add(origin.user);
  note_.push(origin.package_start);
  if (origin.fusion != nullptr) {
    note_.push(origin.fusion->ops.size());
    for (const FusedOpRecord& op : origin.fusion->ops) {
      note_.append(std::array<Word, 8>{number_of(op.op), number_of(op.module),
                                       number_of(op.module_class), number_of(op.source.file),
                                       op.source.line, number_of(op.user.file), op.user.line,
                                       op.flags});
    }
    note_.push(origin.fusion->writes.size());
    for (const FusedWrite& write : origin.fusion->writes) {
      note_.push(write.parameter);
      for (const auto* numbers : {&write.reads, &write.ops}) {
        note_.push(numbers->size());
        for (const uint32_t number : *numbers) note_.push(number);
      }
    }
  }
  return define(NoteType::kOrigin, origins_, note_.words(), origin.key);
}

[[gnu::noinline]] uint32_t StreamWriter::number_of_scopes(const Context& context) {
  if (const uint32_t known = scopes_.find(context.scopes_key)) return known;
  note_.clear();
  for (const Text& name : context.scopes) note_.push(number_of(name));
  return define(NoteType::kScopes, scopes_, note_.words(), context.scopes_key);
}

[[gnu::noinline]] void StreamWriter::write_note(NoteType type, Words words) {
  uint8_t* const start = sink_->reserve(note_bytes(words.size()));
  commit(start, put_note(start, type, words));
}

[[gnu::noinline]] void StreamWriter::write_memory(const MemoryBatch& batch) {
  for (std::span rest = batch.events; !rest.empty();) {
    const std::span events = rest.first(std::min(rest.size(), kMaxEventsInNote));
    rest = rest.subspan(events.size());
    size_t words = 1;
    for (const MemoryEvent& event : events)
      words += (event.has_address() ? 2 : 1) + event.word_count();

    uint8_t* const start = sink_->reserve(note_bytes(words));
    uint8_t* out = put_head(start, RecordKind::kNote, static_cast<uint64_t>(NoteType::kMemory));
    out = put_varint(out, words);
    const auto put = [&out](Word word) { out = put_varint(out, zigzag(word)); };
    const auto put_change = [&put](Word word, Word& last) {
      put(word - std::exchange(last, word));
    };
    put_change(batch.number, memory_.batch);
    for (const MemoryEvent& event : events) {
      put(event.head());
      if (event.has_address()) put_change(event.address, memory_.address);
      if (event.is_storage()) {
        put(event.bytes());
        put_change(event.storage(), memory_.storage);
      } else {
        for (size_t index = 0; index < event.word_count(); ++index) put(event.words[index]);
      }
    }
    commit(start, out);
  }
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
                                                          uint64_t key) {
  const uint64_t operator_key = signature_key(definition.first(1));
  if (operators_.find(operator_key) == 0) {
    define(NoteType::kOperator, operators_, definition, operator_key);
  }
  return define(NoteType::kArguments, arguments_, signature, key);
}

[[gnu::noinline]] uint32_t StreamWriter::define(NoteType type, KeyTable& table, Words note,
                                                uint64_t key) {
  write_note(type, note);
  defined_words_ += note.size();
  if (++definitions_ >= kDictionaryEntries || defined_words_ >= kDictionaryWords) bytes_left_ = 0;
  return table.add(key);
}

[[gnu::noinline]] void StreamWriter::next_segment(uint64_t time_ns) {
  if (segment_open_) write_close(CloseReason::kContinues, 0, 0);
  sink_->open_segment(next_sequence_);
  for (KeyTable* table : {&operators_, &arguments_, &results_, &texts_, &origins_, &scopes_})
    table->clear();
  std::ranges::fill(name_numbers_, 0);
  definitions_ = defined_words_ = name_bytes_ = names_ = 0;
  first_id_ = std::max(first_id_, std::exchange(newest_id_, 0));
  context_ = {};
  repeats_.clear();
  last_node_ = settings_ = 0;
  values_.reset();
  memory_ = {};
  bytes_left_ = options_.segment_bytes;
  time_ns_ = std::max({time_ns, time_ns_, options_.start_ns});

  const ProcessInfo& process = options_.process;
  WordBuffer header;
  header.append(std::array{
      process.token, static_cast<Word>(process.pid), static_cast<Word>(process.rank),
      static_cast<Word>(process.start_unix_ns), options_.stream, next_sequence_++, open_calls_,
      time_ns_ - options_.start_ns,
      options_.recorded | kRecordedRepeats | (sink_->buffered() ? kRecordedBuffered : 0)});
  header.append(options_.vocabulary);
  put_text(header, process.host.view());
  put_text(header, options_.windows);
  write_note(NoteType::kSegment, header.words());
  segment_open_ = true;
  write_thread();
  sink_->flush();
}

}  // namespace torchtap::format
