#include "format/stream_writer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/varint.h"
#include "format/values.h"

namespace torchtap::format {
namespace {

// A segment ends when its dictionaries reach these sizes. Otherwise scalar arguments that change at
// every step would grow them without limit.
constexpr size_t kDictionaryEntries = size_t{1} << 15;
constexpr size_t kDictionaryWords = size_t{1} << 19;
static_assert(kDictionaryEntries + 2 * kMaxStackFrames + kMaxScopes + 64 <= kMaxSegmentDefinitions);

uint8_t* put_head(uint8_t* out, RecordKind kind, uint64_t operand) {
  return put_varint(out, operand << kRecordKindBits | static_cast<uint64_t>(kind));
}

uint8_t* put_context_head(uint8_t* out, ContextType type, uint64_t number) {
  return put_head(out, RecordKind::kContext,
                  number << kContextTypeBits | static_cast<uint64_t>(type));
}

constexpr size_t event_bytes(const Event& event) {
  return (2 + 4 * event.tensors.size()) * kMaxVarintBytes;
}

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

// Activations have ids near the newest, and parameters have ids near zero, so the shorter of the
// relative and absolute encodings is used.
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

void StreamWriter::begin(Words definition, const Event& arguments, const Context& context) {
  check_sink(arguments.time_ns);
  if (bytes_left_ == 0 || sink_->full()) [[unlikely]] {
    next_segment(arguments.time_ns);
  }
  const uint64_t key = arguments.key;
  const uint32_t known = arguments_.find(key);
  const uint32_t signature =
      (known != 0 ? known : define_arguments(definition, arguments.signature, key)) - 1;

  // Encoded into a separate buffer, because put_context() may have to write notes first.
  std::array<uint8_t, kContextSlots * kMaxVarintBytes> changes;
  uint8_t* const changes_end = put_context(changes.data(), context);
  define_names(arguments.names);

  uint8_t* const start = sink_->reserve(changes.size() + event_bytes(arguments));
  uint8_t* out = start;
  for (const uint8_t* byte = changes.data(); byte != changes_end;) *out++ = *byte++;
  out = put_event(out, RecordKind::kBegin, signature, arguments);
  commit(start, put_names(out, ContextType::kArgumentName, arguments.names));
  sink_->count_call();
  ++open_calls_;
}

void StreamWriter::end(const Event& results, const Findings& findings) {
  check_sink(results.time_ns);
  if (bytes_left_ == 0) [[unlikely]] {
    next_segment(results.time_ns);
  }
  const uint64_t key = results.key;
  const uint32_t known = results_.find(key);
  const uint32_t signature =
      (known != 0 ? known : define(NoteType::kResults, results_, results.signature, key)) - 1;
  if (!findings.capture.empty()) write_note(NoteType::kCapture, findings.capture);
  if (!findings.memory.events.empty()) write_memory(findings.memory);
  define_names(results.names);

  uint8_t* const start =
      sink_->reserve(event_bytes(results) + (5 + findings.saved.size()) * kMaxVarintBytes +
                     findings.values.size() * (ValuesCodec::kMaxBytes + kMaxVarintBytes));
  uint8_t* out = put_names(put_findings(start, findings), ContextType::kResultName, results.names);
  commit(start, put_event(out, RecordKind::kEnd, signature, results));
  --open_calls_;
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

void StreamWriter::check_sink(uint64_t time_ns) {
  constexpr uint64_t kPeriodNs = 1'000'000;
  if (time_ns < next_check_ns_) [[likely]] {
    return;
  }
  next_check_ns_ = time_ns + kPeriodNs;
  sink_->check();
}

uint8_t* StreamWriter::put_context(uint8_t* out, const Context& context) {
  const auto changed = [this](ContextType type, uint64_t key) {
    return std::exchange(context_[static_cast<size_t>(type)], key) != key;
  };
  const auto put = [&](ContextType type, uint64_t key, const auto& number) {
    if (changed(type, key)) out = put_context_head(out, type, key == 0 ? 0 : number());
  };
  put(ContextType::kOrigin, context.origin != nullptr ? context.origin->key : 0,
      [&] { return number_of(*context.origin); });
  put(ContextType::kScopes, context.scopes_key, [&] { return number_of_scopes(context); });
  put(ContextType::kFlags, context.flags, [&] { return context.flags; });
  put(ContextType::kStep, context.step, [&] { return context.step; });
  put(ContextType::kNodeName, context.node_name.key, [&] { return number_of(context.node_name); });
  put(ContextType::kForwardOp, context.forward_op.key,
      [&] { return number_of(context.forward_op); });
  if (changed(ContextType::kNode, context.node)) {
    out = put_node(out, ContextType::kNode, context.node);
  }
  return out;
}

uint8_t* StreamWriter::put_node(uint8_t* out, ContextType type, uint64_t node) {
  if (node == 0) return put_context_head(out, type, 0);
  return put_context_head(out, type, zigzag(node - std::exchange(last_node_, node)) + 1);
}

uint8_t* StreamWriter::put_findings(uint8_t* out, const Findings& findings) {
  if (findings.nodes != 0) {
    out = put_varint(put_node(out, ContextType::kBuilt, findings.first_node), findings.nodes);
  }
  for (const SavedTensor saved : findings.saved) {
    out = put_context_head(out, ContextType::kSaved, saved);
  }
  if (findings.random_state != 0) {
    out = put_context_head(out, ContextType::kRandom,
                           (findings.random_state & kContextNumberMask) | 1);
  }
  return findings.values.empty() ? out : put_values(out, findings);
}

[[gnu::noinline]] uint8_t* StreamWriter::put_values(uint8_t* out, const Findings& findings) {
  if (std::exchange(settings_, findings.settings) != findings.settings) {
    out = put_context_head(out, ContextType::kSettings, settings_);
  }
  // The weighted sums come first, but only encoding tells which summaries need one.
  uint8_t* const encoded = out + findings.values.size() * kMaxVarintBytes;
  uint8_t* end = put_context_head(encoded, ContextType::kValues, findings.values.size());
  weighted_sums_.clear();
  for (const TensorValues& values : findings.values) end = values_.put(end, values, weighted_sums_);
  for (const uint64_t sum : weighted_sums_) {
    out = put_context_head(out, ContextType::kWeightedSum, sum);
  }
  uint8_t* const moved_end = std::copy(encoded, end, out);
  std::fill(moved_end, end, 0);  // Only zeros may follow the last record of a file.
  return moved_end;
}

uint8_t* StreamWriter::put_names(uint8_t* out, ContextType type,
                                 std::span<const NamedTensor> names) const {
  uint64_t next = 0;
  for (const auto [tensor, name] : names) {
    const uint64_t number = name_numbers_[name];
    if (number == 0) continue;
    for (; tensor - next > kMaxNameSkip; next += kMaxNameSkip) {
      out = put_context_head(out, type, kMaxNameSkip);
    }
    out = put_context_head(out, type, number << kNameSkipBits | (tensor - next));
    next = tensor + 1;
  }
  return out;
}

void StreamWriter::define_names(std::span<const NamedTensor> names) {
  for (const NamedTensor& named : names) {
    if (named.name >= name_numbers_.size() || name_numbers_[named.name] == 0) [[unlikely]] {
      define_name(named.name);
    }
  }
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

uint8_t* StreamWriter::put_event(uint8_t* out, RecordKind kind, uint32_t signature,
                                 const Event& event) {
  const uint64_t time_ns = std::max(event.time_ns, time_ns_);
  out = put_varint(put_head(out, kind, signature), time_ns - time_ns_);
  time_ns_ = time_ns;
  uint64_t newest_id = newest_id_;
  for (const TensorRef& tensor : event.tensors) {
    out = put_reference(out, tensor, newest_id);
    newest_id = std::max(newest_id, tensor.id);
  }
  newest_id_ = newest_id;
  return out;
}

void StreamWriter::commit(const uint8_t* start, const uint8_t* end) {
  bytes_left_ -= std::min(bytes_left_, static_cast<size_t>(end - start));
  sink_->commit(end);
}

uint32_t StreamWriter::number_of(const Text& text) {
  if (text.key == 0) return 0;
  const uint32_t known = texts_.find(text.key);
  return known != 0 ? known : define_text(text);
}

uint32_t StreamWriter::number_of(const OriginRecord& origin) {
  const uint32_t known = origins_.find(origin.key);
  return known != 0 ? known : define_origin(origin);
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
  context_ = {};
  last_node_ = settings_ = 0;
  values_.reset();
  memory_ = {};
  bytes_left_ = options_.segment_bytes;
  time_ns_ = std::max(time_ns, time_ns_);
  newest_id_ = 0;

  const ProcessInfo& process = options_.process;
  WordBuffer header;
  header.append(std::array{
      process.token, static_cast<Word>(process.pid), static_cast<Word>(process.rank),
      static_cast<Word>(process.start_unix_ns), options_.stream, next_sequence_++, open_calls_,
      time_ns_, options_.recorded | (sink_->buffered() ? kRecordedBuffered : 0)});
  header.append(options_.vocabulary);
  put_text(header, process.host.view());
  put_text(header, options_.windows);
  write_note(NoteType::kSegment, header.words());
  segment_open_ = true;
  write_thread();
  sink_->flush();
}

}  // namespace torchtap::format
