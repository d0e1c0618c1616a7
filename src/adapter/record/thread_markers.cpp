// The records of a ThreadRecorder that are not calls of operators: markers, events and errors.
#include "adapter/record/memory_log.h"
#include "adapter/record/thread_recorder.h"
#include "format/values.h"

namespace torchtap::adapter {
namespace {

// A marker is written as a call of a made-up operator, whose number no real operator can have.
constexpr Word kFirstMarkerNumber = Word{1} << 40;
constexpr Word kStoredMarkerNumber = kFirstMarkerNumber + 2;
constexpr Word kFirstEventNumber = kFirstMarkerNumber + 3;
constexpr Word kMemoryMarkerNumber = kFirstEventNumber + kEventNames.size();

std::vector<Word> made_up_operator(Word number, std::string_view name, uint64_t flags,
                                   std::initializer_list<std::string_view> parameters) {
  WordBuffer definition;
  definition.push(number);
  put_text(definition, name);
  put_text(definition, "");
  definition.push(parameters.size());
  for (const std::string_view parameter : parameters) {
    put_text(definition, parameter);
    definition.push(0);
  }
  definition.push(kOperatorKeepsValues | flags);
  return {definition.words().begin(), definition.words().end()};
}

struct EventOperator {
  const Text* name;
  std::vector<Word> definition;
};

const EventOperator& operator_of(EventKind kind) {
  static const auto* const operators = [] {
    auto* all = new std::vector<EventOperator>();
    for (const std::string_view name : kEventNames) {
      all->push_back(
          {&Text::intern(name), made_up_operator(kFirstEventNumber + all->size(), name,
                                                 kOperatorEvent, {"name", "number", "tensors"})});
    }
    return all;
  }();
  return (*operators)[static_cast<size_t>(kind)];
}

}  // namespace

void ThreadRecorder::write_marker(std::string_view kind, std::string_view name) {
  const Word number = kFirstMarkerNumber + (kind == kBackwardRootName ? 1 : 0);
  const std::vector<Word> definition = made_up_operator(number, kind, 0, {"name"});
  WordBuffer signature;
  signature.append(std::array{number, static_cast<Word>(Role::kMarker)});
  put_text(signature, name);

  const TrackedCall tracked = locate(Text::intern(kind), Locator::top_frame(), frames_.size());
  const uint64_t time_ns = monotonic_ns();
  const std::scoped_lock lock(lock_);
  Context& context = origins_.context(tracked);
  raised_ = Raised::kNo;
  for (Attachment& attachment : attachments_) {
    if (kind == kBackwardRootName && !attachment.wants(kRecordedValues)) continue;
    attachment.begin(definition, {signature.words(), {}, time_ns}, *tracked.origin, context);
    attachment.end({std::array<Word, 1>{}, {}, time_ns}, {});
  }
}

// Needs the lock.
void ThreadRecorder::write_stored_marker(Attachment& attachment, const TrackedCall& tracked,
                                         Words note) {
  static const auto* const definition = new std::vector<Word>(
      made_up_operator(kStoredMarkerNumber, kStoredMarkerName, kOperatorEvent, {}));
  const uint64_t time_ns = monotonic_ns();
  Context& context = origins_.context(tracked);
  const std::array signature{kStoredMarkerNumber, static_cast<Word>(Role::kMarker)};
  attachment.begin(*definition, {signature, {}, time_ns}, *tracked.origin, context);
  if (attachment.in_call()) attachment.add_note(NoteType::kStored, note);
  attachment.end({std::array<Word, 1>{}, {}, time_ns}, {});
}

// It may be called within a kernel, so it finds no origin, which could wait for the GIL.
[[gnu::noinline]] void ThreadRecorder::write_memory_marker(bool opens) {
  static const auto* const definition = new std::vector<Word>(
      made_up_operator(kMemoryMarkerNumber, kMemoryMarkerName, kOperatorEvent, {}));
  static const auto* const nowhere = new CallOrigin();
  if (!MemoryLog::is_on() || !MemoryLog::get().has_events()) return;
  const std::array signature{kMemoryMarkerNumber, static_cast<Word>(Role::kMarker)};
  const std::scoped_lock lock(lock_);
  uint64_t time_ns = monotonic_ns();
  Findings findings;
  for (Attachment& attachment : attachments_) {
    if (!attachment.wants(kRecordedMemory) || !(opens || attachment.has_thread())) continue;
    Context context;
    attachment.begin(*definition, {signature, {}, time_ns}, *nowhere, context);
    if (attachment.in_call() && findings.memory.events.empty()) {
      findings.memory = MemoryLog::get().take(memory_events_, time_ns);
    }
    attachment.end({std::array<Word, 1>{}, {}, time_ns}, findings);
  }
}

// Inductor can replay one part of a region, and launch the kernels of another.
void ThreadRecorder::mark_graph_replay() {
  if (skipped_depth_ > 0 || !origins_.compiled()) return;
  guarded([&] { write_marker(kCompiledRegionName, kGraphReplayName); });
}

bool ThreadRecorder::record_event(EventKind kind, std::string_view name, int64_t number,
                                  std::span<const at::Tensor* const> tensors) {
  if (skipped_depth_ > 0 || !frames_.empty()) return false;
  // Recomputation and compiled graphs call modules too, whose results the program never sees.
  if (kind == EventKind::kReturned && (origins_.open_nodes() > 0 || origins_.compiled())) {
    return true;
  }
  guarded([&] { write_event(kind, name, number, tensors); });
  return true;
}

void ThreadRecorder::write_event(EventKind kind, std::string_view name, int64_t number,
                                 std::span<const at::Tensor* const> tensors) {
  const EventOperator& op = operator_of(kind);
  const TrackedCall tracked = locate(*op.name, Locator::top_frame(), 0);
  encoder_.clear();
  WordBuffer& words = encoder_.words();
  words.append(std::array{op.definition[0], static_cast<Word>(Role::kMarker)});
  put_text(words, name.substr(0, kMaxTextBytes));
  put_int(words, number);
  encoder_.put_tensors(tensors);

  std::unique_lock lock(lock_);
  if (attachments_.empty()) return;
  identify_arguments();
  Findings findings;
  if ((wants() & kRecordedValues) != 0 && !tracked.origin->compiling &&
      (kind == EventKind::kReturned || kind == EventKind::kExported)) {
    lock.unlock();
    static const OperatorTraits reads_only = [] {
      OperatorTraits traits;
      traits.hands_on = true;
      return traits;
    }();
    uses_.assign(encoder_.tensors().size(), Use::kRead);
    values_.begin(reads_only, {}, encoder_.tensors(), uses_, {});
    if ((wants() & kRecordedReplay) != 0) {
      begin_replay(reads_only, tracked, false);
      replay_.unwind(0);
      if (kind == EventKind::kExported && (name == "numpy" || name == "dlpack")) {
        ReplayRecorder::expose(*tensors[0]->unsafeGetTensorImpl());
      }
    }
    values_.end(reads_only, {});
    findings.values = values_.values();
    findings.settings = values_.settings();
    lock.lock();
  }
  Context& context = origins_.context(tracked);
  Event event{words.words(), references_, monotonic_ns()};
  event.names = names_;
  raised_ = Raised::kNo;
  for (Attachment& attachment : attachments_) {
    attachment.begin(op.definition, event, *tracked.origin, context);
  }
  if ((wants() & kRecordedMemory) != 0) findings.memory = take_memory_events(lock, event.time_ns);
  for (Attachment& attachment : attachments_) {
    attachment.end({std::array<Word, 1>{}, {}, event.time_ns}, findings);
  }
}

void ThreadRecorder::write_error(Words note, bool from_other_thread) {
  const std::scoped_lock lock(lock_);
  if (raised_ == Raised::kNo || (from_other_thread && raised_ != Raised::kInBackward)) return;
  raised_ = Raised::kNo;
  for (Attachment& attachment : attachments_) attachment.add_note(NoteType::kError, note);
}

void ThreadRecorder::end_setup(bool by_model) {
  const std::scoped_lock lock(lock_);
  for (const Attachment& attachment : attachments_) attachment.recording().end_setup(by_model);
}

}  // namespace torchtap::adapter
