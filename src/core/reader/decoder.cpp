#include "core/reader/decoder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "format/value_reader.h"

namespace torchtap::reader {
namespace {

RecordKind kind_of(uint64_t head) {
  return static_cast<RecordKind>(head & ((1U << kRecordKindBits) - 1));
}

ContextType context_type_of(uint64_t operand) {
  return static_cast<ContextType>(operand & ((1U << kContextTypeBits) - 1));
}

std::vector<Word> read_words(ByteReader& records) {
  const uint64_t count = records.varint();
  if (count > records.remaining() || count > kMaxSignatureWords) {
    throw Damage("a note is longer than its block");
  }
  std::vector<Word> words(count);
  for (Word& word : words) word = unzigzag(records.varint());
  return words;
}

// Copying a shared pointer is atomic, and the segment seldom changes.
void share(std::shared_ptr<const Segment>& owner, const std::shared_ptr<Segment>& segment) {
  if (owner != segment) owner = segment;
}

Capture read_capture(ValueReader& reader) {
  Capture capture;
  capture.file = reader.word();
  capture.random_state = {reader.word(), reader.word()};
  while (!reader.done()) {
    const bool saved = reader.word() != 0;
    const Capture::Extent extent{reader.word(), reader.word()};
    capture.inputs.push_back(saved ? std::optional(extent) : std::nullopt);
  }
  return capture;
}

void check_findings(const Call& call) {
  for (const TensorValues& values : call.values) {
    if (values.tensor >= (values.access == Access::kResult ? call.outputs : call.inputs).size()) {
      throw Damage("a summary belongs to no tensor");
    }
  }
  if (call.input_names.size() > call.inputs.size() ||
      call.output_names.size() > call.outputs.size()) {
    throw Damage("a name belongs to no tensor");
  }
  if (call.capture && call.capture->inputs.size() != call.inputs.size()) {
    throw Damage("a capture does not fit its call");
  }
}

}  // namespace

SegmentHeader Decoder::read_header(ByteReader records) {
  const uint64_t head = records.varint();
  if (kind_of(head) != RecordKind::kNote ||
      head >> kRecordKindBits != static_cast<uint64_t>(NoteType::kSegment)) {
    throw Damage("it does not start with a segment note");
  }
  return SegmentHeader::parse(read_words(records));
}

Call* Decoder::next(ByteReader& records) {
  while (records.remaining() > 0) {
    const uint8_t* const start = records.position();
    const uint64_t head = records.varint();
    const uint64_t operand = head >> kRecordKindBits;
    Call* call = nullptr;
    if (kind_of(head) != RecordKind::kNote) {
      call = read_record(head, records);
      if (has_repeats_) remember(head, {start, records.position()});
    } else if (has_repeats_ && operand >= kFirstRepeat) {
      call = repeat_event(operand - kFirstRepeat);
    } else {
      read_note(operand, records);
    }
    if (call != nullptr) return call;
  }
  return nullptr;
}

// Any record but a note. Returns the call that it ends, if any.
Call* Decoder::read_record(uint64_t head, ByteReader& records) {
  const uint64_t operand = head >> kRecordKindBits;
  if (kind_of(head) == RecordKind::kEnd) return end_call(operand, records);
  if (kind_of(head) == RecordKind::kBegin) {
    begin_call(operand, records);
  } else {
    read_context(operand, records);
  }
  return nullptr;
}

void Decoder::remember(uint64_t head, EventHistory::Bytes record) {
  if (kind_of(head) != RecordKind::kContext) return history_.add_event(record);
  const ContextType type = context_type_of(head >> kRecordKindBits);
  if (type == ContextType::kArgumentName) {
    history_.add_after(record);
  } else if (type <= ContextType::kBuilt || type == ContextType::kResultName ||
             type == ContextType::kSaved) {
    history_.add_before(record);
  }
}

Call* Decoder::repeat_event(uint64_t time_delta) {
  ByteReader records(history_.repeat());
  repeat_delta_ = time_delta;
  Call* call = nullptr;
  while (call == nullptr && records.remaining() > 0) call = read_record(records.varint(), records);
  return call;
}

Call* Decoder::next_unfinished() {
  while (depth_ > 0) {
    Call& call = stack_[depth_ - 1];
    call.results = nullptr;
    call.outputs.clear();
    call.output_names.clear();
    call.values.clear();
    call.capture.reset();
    if (pop() != nullptr) return &call;
  }
  return nullptr;
}

void Decoder::reset() {
  segment_.reset();
  closed_.reset();
  awaited_error_.reset();
  depth_ = 0;
}

Segment& Decoder::segment() const {
  if (!segment_) throw Damage("a record is outside any segment");
  return *segment_;
}

Call& Decoder::push() {
  const uint32_t depth = depth_ == 0 ? 0 : innermost().depth + 1;
  if (depth == kMaxCallDepth) throw Damage("calls nest too deeply");
  if (depth_ == stack_.size()) stack_.emplace_back();
  Call& call = stack_[depth_++];
  call.depth = depth;
  call.children_ns = call.nested_ops_ns = call.nodes = call.random_state = call.settings = 0;
  call.values.clear();
  call.capture.reset();
  call.stored.clear();
  call.replay = {};
  call.memory.clear();
  call.input_names.clear();
  call.output_names.clear();
  call.saved.clear();
  call.error.reset();
  call.collective.reset();
  return call;
}

Call* Decoder::pop() {
  Call& call = stack_[--depth_];
  if (call.arguments == nullptr) {
    if (call.depth > 0) {  // This entry also stands for the lost calls around it.
      --call.depth;
      ++depth_;
    }
    return nullptr;
  }
  call.duration_ns = time_ns_ - call.start_ns;
  call.parent.reset();
  if (depth_ > 0) {
    Call& parent = stack_[depth_ - 1];
    if (parent.arguments != nullptr) call.parent = parent.id;
    parent.children_ns += call.duration_ns;
    parent.nested_ops_ns += call.at(Level::kOp) ? call.duration_ns : call.nested_ops_ns;
  }
  return &call;
}

void Decoder::begin_call(uint64_t signature, ByteReader& records) {
  const Arguments& arguments = segment().arguments(signature);
  Call& call = push();
  read_event(arguments.tensor_count, records, call.inputs);
  call.arguments = &arguments;
  call.id = (*next_id_)++;
  const Call* parent = depth_ > 1 ? &stack_[depth_ - 2] : nullptr;
  call.within_op = parent != nullptr && parent->arguments != nullptr &&
                   (parent->within_op || parent->arguments->role == Role::kKernel);
  call.thread = thread_;
  call.key = {next_key_.stream, next_key_.ordinal++};
  call.context = context_;
  call.start_ns = time_ns_;
  call.setup = time_ns_ - clock_offset_ns_ < setup_end_ns_;
  awaited_error_.reset();
  share(call.first_segment, segment_);
}

Call* Decoder::end_call(uint64_t signature, ByteReader& records) {
  const Results& results = segment().results(signature);
  Call& call = innermost();
  read_event(results.tensor_count, records, call.outputs);
  if (call.arguments != nullptr) check_findings(call);
  call.results = &results;
  if (call.raised()) [[unlikely]] {
    if (!awaited_error_) awaited_error_ = std::make_shared<CallError>();
    call.error = awaited_error_;
  } else {
    awaited_error_.reset();
  }
  share(call.last_segment, segment_);
  return pop();
}

Call& Decoder::innermost() {
  if (depth_ == 0) throw Damage("a call ends that never began");
  return stack_[depth_ - 1];
}

uint64_t Decoder::read_node(uint64_t number) {
  return number == 0 ? 0 : last_node_ += unzigzag(number - 1);
}

void Decoder::read_context(uint64_t operand, ByteReader& records) {
  const uint64_t number = operand >> kContextTypeBits;
  switch (context_type_of(operand)) {
    case ContextType::kOrigin:
      context_.origin = segment().origin(number);
      return;
    case ContextType::kScopes:
      context_.scopes = segment().scopes(number);
      return;
    case ContextType::kFlags:
      context_.flags = number;
      return;
    case ContextType::kStep:
      context_.step = number;
      return;
    case ContextType::kNodeName:
      context_.node_name = segment().text(number);
      return;
    case ContextType::kForwardOp:
      context_.forward_op = segment().text(number);
      return;
    case ContextType::kNode:
      context_.node = read_node(number);
      return;
    case ContextType::kBuilt:
      innermost().first_node = read_node(number);
      innermost().nodes = records.varint();
      return;
    case ContextType::kValues: {
      std::vector<TensorValues>& values = innermost().values;
      if (number > kMaxCallValues) throw Damage("a call has more summaries than the format allows");
      values.clear();
      std::span<const uint64_t> weighted_sums = weighted_sums_;
      while (values.size() < number) values.push_back(values_.read(records, weighted_sums));
      weighted_sums_.clear();
      innermost().settings = settings_;
      return;
    }
    case ContextType::kWeightedSum:
      if (weighted_sums_.size() == kMaxCallValues) throw Damage("a sum belongs to no summary");
      return weighted_sums_.push_back(number);
    case ContextType::kSettings:
      settings_ = number;
      return;
    case ContextType::kPeriod:
      return history_.set_period(number);
    case ContextType::kRandom:
      innermost().random_state = number;
      return;
    case ContextType::kArgumentName:
      // A name lives in its segment, and a call keeps only its first and last segments alive.
      if (innermost().first_segment != segment_) throw Damage("a name is far from its call");
      return read_name(number, innermost().input_names);
    case ContextType::kResultName:
      return read_name(number, innermost().output_names);
    case ContextType::kSaved: {
      std::vector<SavedTensor>& saved = innermost().saved;
      if (number > kMaxSignatureWords || (!saved.empty() && number <= saved.back())) {
        throw Damage("saved tensors are out of order");
      }
      return saved.push_back(static_cast<SavedTensor>(number));
    }
  }
}

void Decoder::read_name(uint64_t number, std::vector<const TensorName*>& names) {
  if (names.size() > kMaxSignatureWords) throw Damage("a name belongs to no tensor");
  names.resize(names.size() + (number & kMaxNameSkip));
  if (const TensorName* name = segment().name(number >> kNameSkipBits)) names.push_back(name);
}

void Decoder::read_event(size_t tensor_count, ByteReader& records,
                         std::vector<TensorRef>& tensors) {
  time_ns_ += std::exchange(repeat_delta_, {}).value_or(records.varint());
  tensors.clear();
  for (size_t index = 0; index < tensor_count; ++index) {
    const uint64_t head = records.varint();
    const uint64_t number = head >> kRefFlagBits;
    const uint64_t id = (head & kRefAbsolute) != 0 ? number : newest_id_ + unzigzag(number);
    TensorRef tensor{id, id, 0};
    if ((head & kRefHasStorageFields) != 0) {
      const uint64_t storage = records.varint();
      tensor.storage = !has_repeats_        ? id - unzigzag(storage)
                       : (storage & 1) != 0 ? storage >> 1
                                            : id - unzigzag(storage >> 1);
      tensor.offset = static_cast<int64_t>(unzigzag(records.varint()));
    }
    newest_id_ = std::max(newest_id_, id);
    tensors.push_back(tensor);
  }
}

// Later versions may add words to the end of segment, close, thread and operator notes.
void Decoder::read_note(uint64_t type, ByteReader& records) {
  if (type == static_cast<uint64_t>(NoteType::kMemory)) return read_memory(records);
  std::vector<Word> words = read_words(records);
  if (type > static_cast<uint64_t>(NoteType::kReplay)) return;
  ValueReader reader(words);
  switch (static_cast<NoteType>(type)) {
    case NoteType::kSegment:
      return open_segment(SegmentHeader::parse(words));
    case NoteType::kClose:
      closed_ = CloseNote{reader.word(), reader.word(), reader.word()};
      return segment_.reset();
    case NoteType::kThread:
      thread_ = {reader.word(), static_cast<int64_t>(reader.word())};
      return;
    case NoteType::kOperator:
      return segment().define_operator(std::move(words));
    case NoteType::kArguments:
      return segment().define_arguments(std::move(words));
    case NoteType::kResults:
      return segment().define_results(std::move(words));
    case NoteType::kText:
      return segment().define_text(std::move(words));
    case NoteType::kOrigin:
      return segment().define_origin(std::move(words));
    case NoteType::kScopes:
      return segment().define_scopes(std::move(words));
    case NoteType::kDeferred:
      if (on_deferred_) {
        on_deferred_(words, std::exchange(deferred_sums_, {}), std::exchange(deferred_filled_, {}));
      }
      return;
    case NoteType::kDeferredFilled:
      deferred_filled_ = std::move(words);
      return;
    case NoteType::kDeferredWeightedSums:
      deferred_sums_ = std::move(words);
      return;
    case NoteType::kCapture:
      innermost().capture = read_capture(reader);
      return;
    case NoteType::kStored:
      if (innermost().stored.size() == kMaxCallValues) throw Damage("a call stores too much");
      return innermost().stored.push_back(StoredPiece::parse(words));
    case NoteType::kReplay:
      innermost().replay = ReplayNote::parse(words);
      return;
    case NoteType::kName:
      return segment().define_name(words);
    case NoteType::kError:
      if (const auto error = std::exchange(awaited_error_, {})) *error = CallError::parse(words);
      return;
    case NoteType::kCollective:
      innermost().collective = Collective::parse(words);
      return;
    case NoteType::kMemory:
      break;
  }
  throw Damage("a note has an unknown type");
}

// Most calls have such a note, so its words are decoded in place.
void Decoder::read_memory(ByteReader& records) {
  uint64_t words = records.varint();
  const auto word = [&] {
    if (words-- == 0) throw Damage("a note of memory events is cut");
    return unzigzag(records.varint());
  };
  Call& call = innermost();
  call.memory_batch = memory_.batch += word();
  while (words > 0) {
    MemoryEvent event = MemoryEvent::of_head(word());
    if (!event.is_known()) throw Damage("a memory event has an unknown kind");
    if (call.memory.size() == kMaxEventsInBatch) throw Damage("a call has too many memory events");
    if (event.has_address()) event.address = memory_.address += word();
    for (size_t index = 0; index < event.word_count(); ++index) event.words[index] = word();
    if (event.is_storage()) event.words[1] = memory_.storage += event.words[1];
    call.memory.push_back(event);
  }
}

void Decoder::open_segment(SegmentHeader header) {
  if (segment_) throw Damage("a segment starts inside another");
  if (!closed_ && depth_ == 0 && header.open_calls > 0) {
    // One entry stands for all lost calls. Otherwise a tiny header could allocate megabytes.
    Call& lost = push();
    lost.arguments = nullptr;
    lost.depth = static_cast<uint32_t>(header.open_calls - 1);
  }
  const uint64_t open_calls = depth_ == 0 ? 0 : innermost().depth + 1;
  if (open_calls != header.open_calls) throw Damage("it does not continue the segment before it");
  // Names of results come in the same segment as the end of their call.
  for (Call& open : std::span(stack_).first(depth_)) open.output_names.clear();
  clock_offset_ns_ =
      static_cast<uint64_t>(header.process.start_unix_ns) - static_cast<uint64_t>(start_unix_ns_);
  time_ns_ = header.time_ns + clock_offset_ns_;
  has_repeats_ = header.has(kRecordedRepeats);
  history_.clear();
  repeat_delta_.reset();
  newest_id_ = last_node_ = settings_ = 0;
  weighted_sums_.clear();
  context_ = {};
  values_.reset();
  memory_ = {};
  next_key_.stream = header.stream_key();
  if (rank_ >= 0) header.process.rank = rank_;
  closed_.reset();
  segment_ = std::make_shared<Segment>(std::move(header));
}

}  // namespace torchtap::reader
