#include "format/stream_writer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "format/record_head.h"

namespace torchtap::format {
namespace {

constexpr size_t event_bytes(const Event& event) {
  return (2 + 4 * event.tensors.size()) * kMaxVarintBytes;
}

// Larger events are always written in full.
constexpr size_t kMaxRepeatedTensors = 1024;
static_assert((8 + 5 * kMaxRepeatedTensors) * kMaxVarintBytes <= kMaxRepeatedBytes);

// The varints of a tensor reference.
struct Reference {
  uint64_t head;
  uint64_t storage = 0;
  uint64_t offset = 0;
};

// An activation is as far from the newest id at each step, and a parameter has the same id. So ids
// under this limit, in the older part of the segment's, are written as they are, and others as a
// distance.
uint64_t limit_of_old(uint64_t first_id, uint64_t newest_id) {
  return newest_id <= first_id ? first_id : newest_id - (newest_id - first_id) / 4;
}

Reference reference_to(const TensorRef& tensor, uint64_t old_limit, uint64_t newest_id) {
  const uint64_t head = tensor.id < old_limit ? tensor.id << kRefFlagBits | kRefAbsolute
                                              : zigzag(tensor.id - newest_id) << kRefFlagBits;
  if (tensor.storage == tensor.id && tensor.offset == 0) return {head};
  return {head | kRefHasStorageFields,
          tensor.storage < old_limit ? tensor.storage << 1 | 1
                                     : zigzag(tensor.id - tensor.storage) << 1,
          zigzag(static_cast<uint64_t>(tensor.offset))};
}

// The number of a kNode or kBuilt record. `last` moves to the node.
uint64_t node_number(uint64_t node, uint64_t& last) {
  return node == 0 ? 0 : zigzag(node - std::exchange(last, node)) + 1;
}

}  // namespace

StreamWriter::StreamWriter(std::unique_ptr<Sink> sink, const StreamOptions& options)
    : sink_(std::move(sink)), options_(options) {}

void StreamWriter::begin(Words definition, const Event& arguments, const Context& context) {
  check_sink(arguments.time_ns);
  if (bytes_left_ == 0 || sink_->full()) [[unlikely]] {
    next_segment(arguments.time_ns);
  }
  Changes changes{newest_id_};
  const uint64_t hash = follow_tensors(arguments, follow_context(context, changes, arguments.key));
  if (repeats_.predicts(hash) && arguments.tensors.size() <= kMaxRepeatedTensors) {
    write_repeat(arguments.time_ns);
  } else {
    write_begin(definition, arguments, context, changes, hash);
  }
  repeats_.add(hash);
  sink_->count_call();
  ++open_calls_;
}

void StreamWriter::end(const Event& results, const Findings& findings) {
  check_sink(results.time_ns);
  if (bytes_left_ == 0) [[unlikely]] {
    next_segment(results.time_ns);
  }
  Changes changes{newest_id_};
  uint64_t hash = ~results.key;
  if (findings.nodes != 0) {
    changes.node_number = node_number(findings.first_node, last_node_);
    hash = mix(changes.node_number, mix(findings.nodes, hash));
  }
  for (const SavedTensor saved : findings.saved) hash = mix(saved, hash);
  hash = follow_tensors(results, hash);
  const bool repeats = repeats_.predicts(hash) &&
                       results.tensors.size() + findings.saved.size() <= kMaxRepeatedTensors;
  if (repeats && !findings.has_options()) {
    write_repeat(results.time_ns);
  } else {
    write_end(results, findings, changes, repeats);
  }
  repeats_.add(hash);
  --open_calls_;
}

// Makes `context` the current one, and adds to `hash` all that put_context() would write.
uint64_t StreamWriter::follow_context(const Context& context, Changes& changes, uint64_t hash) {
  const auto changed = [&](ContextType type, uint64_t key) {
    const auto slot = static_cast<unsigned>(type);
    const bool differs = std::exchange(context_[slot], key) != key;
    changes.context |= differs ? 1U << slot : 0;
    return differs;
  };
  const uint64_t origin = context.origin != nullptr ? context.origin->key : 0;
  changed(ContextType::kOrigin, origin);
  changed(ContextType::kScopes, context.scopes_key);
  changed(ContextType::kFlags, context.flags);
  changed(ContextType::kNodeName, context.node_name.key);
  changed(ContextType::kForwardOp, context.forward_op.key);
  if (changed(ContextType::kStep, context.step)) [[unlikely]] {
    hash = mix(context.step, hash);
  }
  if (changed(ContextType::kNode, context.node)) {
    changes.node_number = node_number(context.node, last_node_);
    hash = mix(changes.node_number, hash);
  }
  // The keys are hashes, so their sum tells them apart.
  const uint64_t keys =
      origin + 3 * context.scopes_key + 5 * context.node_name.key + 9 * context.forward_op.key;
  return mix(keys ^ hash, context.flags << kContextSlots | changes.context);
}

// The same for the references that put_event() would write, and for put_names().
uint64_t StreamWriter::follow_tensors(const Event& event, uint64_t hash) {
  if (first_id_ == 0 && !event.tensors.empty()) [[unlikely]] {
    first_id_ = event.tensors[0].id;
  }
  uint64_t newest_id = newest_id_;
  const uint64_t old_limit = limit_of_old(first_id_, newest_id);
  for (const TensorRef& tensor : event.tensors) {
    const Reference reference = reference_to(tensor, old_limit, newest_id);
    hash = mix(reference.head, hash ^ (reference.storage + reference.offset * 0x9e3779b97f4a7c15));
    newest_id = std::max(newest_id, tensor.id);
  }
  newest_id_ = newest_id;
  for (const auto [tensor, name] : event.names) hash = mix(uint64_t{tensor} << 32 | name, ~hash);
  return hash;
}

// For a beginning that was not predicted.
[[gnu::noinline, gnu::flatten]] void StreamWriter::write_begin(Words definition,
                                                               const Event& arguments,
                                                               const Context& context,
                                                               Changes changes, uint64_t hash) {
  if (arguments.tensors.size() <= kMaxRepeatedTensors && repeats_.find_period(hash)) {
    uint8_t* const start = sink_->reserve(2 * kMaxVarintBytes);
    uint8_t* const out = put_context_head(start, ContextType::kPeriod, repeats_.period());
    return commit(start, put_varint(out, repeat_record(arguments.time_ns)));
  }
  const uint64_t key = arguments.key;
  const uint32_t known = arguments_.find(key);
  const uint32_t signature =
      (known != 0 ? known : define_arguments(definition, arguments.signature, key)) - 1;

  // Encoded into a separate buffer, because put_context() may have to write notes first.
  std::array<uint8_t, kContextSlots * kMaxVarintBytes> records;
  uint8_t* const records_end = put_context(records.data(), context, changes);
  define_names(arguments.names);

  uint8_t* const start = sink_->reserve(records.size() + event_bytes(arguments));
  uint8_t* out = start;
  for (const uint8_t* byte = records.data(); byte != records_end;) *out++ = *byte++;
  out = put_event(out, RecordKind::kBegin, signature, arguments, changes.newest_id);
  commit(start, put_names(out, ContextType::kArgumentName, arguments.names));
}

// With `repeats`, only the findings that are no part of an event are written in full.
[[gnu::noinline, gnu::flatten]] void StreamWriter::write_end(const Event& results,
                                                             const Findings& findings,
                                                             Changes changes, bool repeats) {
  uint32_t signature = 0;
  if (!repeats) {
    const uint64_t key = results.key;
    const uint32_t known = results_.find(key);
    signature =
        (known != 0 ? known : define(NoteType::kResults, results_, results.signature, key)) - 1;
    define_names(results.names);
  }
  if (!findings.capture.empty()) write_note(NoteType::kCapture, findings.capture);
  if (!findings.memory.events.empty()) write_memory(findings.memory);

  uint8_t* const start =
      sink_->reserve(event_bytes(results) + (5 + findings.saved.size()) * kMaxVarintBytes +
                     findings.values.size() * (ValuesCodec::kMaxBytes + kMaxVarintBytes));
  uint8_t* out = start;
  if (findings.random_state != 0) {
    out = put_context_head(out, ContextType::kRandom,
                           (findings.random_state & kContextNumberMask) | 1);
  }
  if (!findings.values.empty()) out = put_values(out, findings);
  if (repeats) return commit(start, put_varint(out, repeat_record(results.time_ns)));

  if (findings.nodes != 0) {
    out = put_context_head(out, ContextType::kBuilt, changes.node_number);
    out = put_varint(out, findings.nodes);
  }
  for (const SavedTensor saved : findings.saved) {
    out = put_context_head(out, ContextType::kSaved, saved);
  }
  out = put_names(out, ContextType::kResultName, results.names);
  commit(start, put_event(out, RecordKind::kEnd, signature, results, changes.newest_id));
}

void StreamWriter::write_repeat(uint64_t time_ns) {
  const uint64_t record = repeat_record(time_ns);
  sink_->put(record);
  bytes_left_ -= std::min(bytes_left_, varint_bytes(record));
}

uint64_t StreamWriter::repeat_record(uint64_t time_ns) {
  return record_head(RecordKind::kNote, kFirstRepeat + time_delta(time_ns));
}

uint64_t StreamWriter::time_delta(uint64_t time_ns) {
  const uint64_t last = std::exchange(time_ns_, std::max(time_ns, time_ns_));
  return time_ns_ - last;
}

void StreamWriter::check_sink(uint64_t time_ns) {
  constexpr uint64_t kPeriodNs = 1'000'000;
  if (time_ns < next_check_ns_) [[likely]] {
    return;
  }
  next_check_ns_ = time_ns + kPeriodNs;
  sink_->check();
}

uint8_t* StreamWriter::put_context(uint8_t* out, const Context& context, Changes changes) {
  const auto put = [&](ContextType type, const auto& number) {
    const auto slot = static_cast<unsigned>(type);
    if ((changes.context >> slot & 1) == 0) return;
    out = put_context_head(out, type, context_[slot] == 0 ? 0 : number());
  };
  put(ContextType::kOrigin, [&] { return number_of(*context.origin); });
  put(ContextType::kScopes, [&] { return number_of_scopes(context); });
  put(ContextType::kFlags, [&] { return context.flags; });
  put(ContextType::kStep, [&] { return context.step; });
  put(ContextType::kNodeName, [&] { return number_of(context.node_name); });
  put(ContextType::kForwardOp, [&] { return number_of(context.forward_op); });
  put(ContextType::kNode, [&] { return changes.node_number; });
  return out;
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

uint8_t* StreamWriter::put_event(uint8_t* out, RecordKind kind, uint32_t signature,
                                 const Event& event, uint64_t newest_id) {
  out = put_varint(put_head(out, kind, signature), time_delta(event.time_ns));
  const uint64_t old_limit = limit_of_old(first_id_, newest_id);
  for (const TensorRef& tensor : event.tensors) {
    const Reference reference = reference_to(tensor, old_limit, newest_id);
    out = put_varint(out, reference.head);
    if ((reference.head & kRefHasStorageFields) != 0) {
      out = put_varint(put_varint(out, reference.storage), reference.offset);
    }
    newest_id = std::max(newest_id, tensor.id);
  }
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

}  // namespace torchtap::format
