#include "adapter/record/collective.h"

#include <exception>

#include "adapter/compat/torch_internals.h"
#include "adapter/distributed/process_group.h"
#include "format/values.h"

namespace torchtap::adapter {
namespace {

// The kinds are a fixed set on older versions of torch. Modes use TEST_INFO_2.
c10::DebugInfoKind collective_kind() { return c10::DebugInfoKind::TEST_INFO; }

std::optional<c10::Device> first_device(std::span<const c10::IValue> values) {
  for (const c10::IValue& value : values) {
    const auto device = value.isTensor() ? device_of(*value.unsafeToTensorImpl())
                        : value.isList() ? first_device(value.toListRef())
                                         : std::nullopt;
    if (device) return device;
  }
  return std::nullopt;
}

// As runs of evenly spaced ranks, since most groups are one such run.
void put_members(WordBuffer& note, std::span<const int64_t> ranks) {
  const size_t count = note.size();
  note.push(0);
  for (; !ranks.empty(); ++note[count]) {
    const int64_t stride = ranks.size() > 1 ? ranks[1] - ranks[0] : 1;
    size_t length = 1;
    while (length < ranks.size() && ranks[length] - ranks[length - 1] == stride) ++length;
    note.append(std::array{static_cast<Word>(ranks[0]), length, static_cast<Word>(stride)});
    ranks = ranks.subspan(length);
  }
}

}  // namespace

std::shared_ptr<OpenCollective> OpenCollective::of(const c10::FunctionSchema& schema,
                                                   std::span<const c10::IValue> arguments) {
  const c10::IValue* group = nullptr;
  int64_t peer = -1;
  for (size_t index = 0; index < arguments.size(); ++index) {
    const std::string& name = schema.arguments()[index].name();
    const c10::IValue& value = arguments[index];
    if (is_torch_name("distributed.group_argument", name) && value.isObject()) group = &value;
    if (is_torch_name("distributed.peer_argument", name) && value.isInt()) peer = value.toInt();
  }
  const auto device = first_device(arguments);
  if (group == nullptr || !device || device->is_meta()) return nullptr;

  const GroupFacts facts = read_group(*group, device->type());
  const bool knows_peer = peer >= 0 && peer < std::ssize(facts.ranks);
  WordBuffer note;
  note.push(facts.operations + 1);
  note.push(static_cast<Word>(knows_peer ? facts.ranks[peer] : -1));
  put_text(note, Text::of(facts.name).view);
  put_members(note, facts.ranks);

  auto collective = std::make_shared<OpenCollective>();
  collective->facts_.assign(note.words().begin(), note.words().end());
  collective->blocks_ = schema.returns().empty();
  collective->tells_completion_ = collective->blocks_ || facts.range_ends_on_completion;
  collective->point_to_point_ = is_torch_name("distributed.point_to_point", schema.name());
  return collective;
}

OpenCollective* OpenCollective::current() {
  return dynamic_cast<OpenCollective*>(c10::ThreadLocalDebugInfo::get(collective_kind()));
}

void OpenCollective::enter(const std::shared_ptr<OpenCollective>& collective,
                           std::span<Attachment> attachments) {
  for (Attachment& attachment : attachments) {
    if (!attachment.in_call()) continue;
    Recording& recording = attachment.recording();
    const uint64_t number = recording.count_collective();
    const auto slot =
        collective->tells_completion_ ? recording.completion_slot(number) : std::nullopt;
    collective->entries_.push_back({attachment.shared_recording(), number, slot ? *slot + 1 : 0});
    collective->describe(attachment, false);
  }
  collective->outer_state_ = c10::ThreadLocalDebugInfo::current();
  c10::ThreadLocalDebugInfo::_push(collective_kind(), collective);
}

void OpenCollective::leave(std::span<const c10::IValue> results, bool raised) {
  if (raised || blocks_) complete(raised);
  if (point_to_point_ && !results.empty()) work_ = work_in(results.back());
  c10::ThreadLocalDebugInfo::_forceCurrentDebugInfo(std::move(outer_state_));
}

void OpenCollective::describe(Attachment& attachment, bool worker) const {
  for (const Entry& entry : entries_) {
    if (entry.recording.get() != &attachment.recording() || !attachment.in_call()) continue;
    std::vector<Word> note{worker ? kCollectiveWorker : 0, entry.number, entry.slot};
    note.insert(note.end(), facts_.begin(), facts_.end());
    attachment.add_note(NoteType::kCollective, note);
  }
}

// A worker ends a failed collective's range in its `catch` block. A send or a receive has no
// worker: its range ends in wait(), which has stored any exception in the Work.
void OpenCollective::range_ended() const {
  const void* work = work_;
  if (!blocks_) complete(work != nullptr ? has_failed(work) : std::current_exception() != nullptr);
}

void OpenCollective::complete(bool failed) const {
  for (const Entry& entry : entries_) {
    if (entry.slot != 0) entry.recording->complete_collective(entry.number, failed);
  }
}

}  // namespace torchtap::adapter
