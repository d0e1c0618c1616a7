#include "core/reader/facts.h"

#include <array>
#include <charconv>

#include "base/error.h"
#include "format/value_reader.h"

namespace torchtap::reader {
namespace {

std::string bounded_text(ValueReader& reader) {
  const std::string_view text = reader.text();
  if (text.size() > kMaxTextBytes) throw Damage("a name is longer than the format allows");
  return std::string(text);
}

}  // namespace

TensorName TensorName::parse(Words note) {
  ValueReader reader(note);
  TensorName name;
  name.name = bounded_text(reader);
  const Word flags = reader.word();
  name.kind = static_cast<TensorKind>(flags & kNameKindMask);
  name.shard = (flags & kNameShard) != 0;
  name.stem = reader.word();
  name.model = reader.word();
  name.model_class = bounded_text(reader);
  return name;
}

std::string_view kind_name(TensorKind kind) {
  constexpr std::array kNames{"parameter", "buffer", "gradient", "optimizer_state"};
  return kNames[static_cast<size_t>(kind)];
}

CallError CallError::parse(Words note) {
  ValueReader reader(note);
  CallError error;
  error.control_flow = (reader.word() & kErrorControlFlow) != 0;
  error.type = bounded_text(reader);
  error.message = bounded_text(reader);
  return error;
}

Collective Collective::parse(Words note) {
  ValueReader reader(note);
  Collective collective;
  collective.worker = (reader.word() & kCollectiveWorker) != 0;
  collective.number = reader.word();
  if (const Word slot = reader.word(); slot != 0) collective.slot = slot - 1;
  collective.sequence = reader.word();
  collective.peer = static_cast<int64_t>(reader.word());
  collective.group = bounded_text(reader);
  uint64_t members = 0;
  for (uint64_t runs = reader.word(); runs > 0; --runs) {
    const std::array run{reader.word(), reader.word(), reader.word()};
    if (run[1] == 0 || run[1] > kMaxGroupMembers - members) throw Damage("a group is too large");
    members += run[1];
    collective.members.push_back(std::bit_cast<Run>(run));
  }
  return collective;
}

std::string_view state_name(Collective::State state) {
  constexpr std::array kNames{"unknown", "pending", "completed", "failed"};
  return kNames[static_cast<size_t>(state)];
}

uint64_t Collective::group_key() const {
  uint64_t key = hash_text(group);
  for (const Run& run : members) key = hash_words(std::bit_cast<std::array<Word, 3>>(run), key);
  return key;
}

std::vector<int64_t> Collective::ranks() const {
  std::vector<int64_t> ranks;
  for (const Run& run : members) {
    auto rank = static_cast<uint64_t>(run.first);
    for (int64_t index = 0; index < run.count; ++index, rank += static_cast<uint64_t>(run.stride)) {
      ranks.push_back(static_cast<int64_t>(rank));
    }
  }
  return ranks;
}

std::optional<ProcessException> ProcessException::parse(std::string_view file) {
  std::array<std::string_view, 5> fields;
  for (std::string_view& field : fields) {
    const size_t end = file.find('\0');
    if (end == std::string_view::npos) return std::nullopt;
    field = file.substr(0, end);
    file.remove_prefix(end + 1);
  }
  ProcessException exception;
  exception.type = fields[0];
  exception.file = fields[1];
  std::from_chars(fields[2].begin(), fields[2].end(), exception.line);
  exception.user_file = fields[3];
  std::from_chars(fields[4].begin(), fields[4].end(), exception.user_line);
  exception.message = file;
  return exception;
}

}  // namespace torchtap::reader
