#include "core/output/fact_text.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "base/text/numbers.h"
#include "base/text/strings.h"
#include "core/model/module_path.h"
#include "core/output/text.h"
#include "core/reader/tensor_text.h"

namespace torchtap::output {
namespace {

constexpr size_t kMaxMessageBytes = 300;
constexpr size_t kMaxMemberRuns = 8;

std::string run_text(const Collective::Run& run) {
  // Unsigned, since a damaged trace can hold any numbers.
  const auto rank = [&](int64_t position) {
    return std::to_string(static_cast<uint64_t>(run.first) +
                          static_cast<uint64_t>(position) * static_cast<uint64_t>(run.stride));
  };
  if (run.count == 1) return rank(0);
  if (run.stride == 1) return concat({rank(0), "-", rank(run.count - 1)});
  if (run.count == 2) return concat({rank(0), ", ", rank(1)});
  return concat({rank(0), ", ", rank(1), run.count == 3 ? ", " : ", ..., ", rank(run.count - 1)});
}

std::string event_heading(const Call& call, EventKind kind) {
  const std::string name = shown_name(call.event_name());
  const std::string number = std::to_string(call.event_number());
  const size_t count = call.inputs.size();
  switch (kind) {
    case EventKind::kModel: {
      const auto buffers =
          static_cast<size_t>(std::ranges::count_if(call.input_names, [](const TensorName* named) {
            return named != nullptr && named->kind == TensorKind::kBuffer;
          }));
      return concat({"model ", number, " (", name, ") has ", counted(count - buffers, "parameter"),
                     buffers != 0 ? " and " + counted(buffers, "buffer") : ""});
    }
    case EventKind::kOptimizerStep:
      return concat({"optimizer ", number, " (", name, ") steps ", counted(count, "parameter")});
    case EventKind::kReturned: {
      const std::string path = shown_name(shown_path(call.event_name()));
      return concat({path, path.empty() ? "" : " of ", "model ", number, " returned ",
                     counted(count, "tensor")});
    }
    case EventKind::kExported:
      return concat({counted(count, "tensor"), " left torch through ", name});
    case EventKind::kSavedByFunction:
      break;
  }
  return concat({name, " saved ", counted(count, "tensor"), " for backward"});
}

}  // namespace

std::string tensor_name_text(const TensorName& name) {
  return concat({name.shard ? "shard of " : "", shown_name(shown_path(name.name)),
                 name.model != 0 ? " of model " + std::to_string(name.model) : ""});
}

std::string tensor_label(const Call& call, const Value& type, const TensorRef& tensor,
                         const TensorName* name, NamedMemory* memory) {
  if (name != nullptr) return tensor_name_text(*name);
  const SharedName holder = memory != nullptr ? memory->holder_of(call, type, tensor) : nullptr;
  return holder ? "view of " + tensor_name_text(*holder) : "";
}

std::vector<LabelledTensor> labelled_tensors(const Entry& entry, NamedMemory* memory) {
  std::vector<LabelledTensor> found;
  const Call& call = *entry.call;
  if (!call.header().has(kRecordedProgram)) return found;
  std::set<uint64_t> seen;
  for_each_name(call, [&](const Value& type, const TensorRef& tensor, const TensorName* name,
                          size_t index, bool is_result) {
    std::string label = tensor_label(call, type, tensor, name, is_result ? nullptr : memory);
    if (label.empty() || !seen.insert(tensor.id).second) return;
    found.push_back({(is_result ? entry.outputs : entry.inputs)[index], std::move(label)});
  });
  return found;
}

std::string error_text(std::string_view type, std::string_view message) {
  if (type.empty()) return {};
  message = trim(message, " \t\n");
  const std::string_view line = message.substr(0, message.find('\n'));
  return concat(
      {shown_name(type), line.empty() ? "" : ": ", clipped(printable(line), kMaxMessageBytes)});
}

std::string members_text(const Collective& collective) {
  const auto& runs = collective.members;
  const auto shown = std::span(runs).first(std::min(runs.size(), kMaxMemberRuns));
  return join(map_to_vector(shown, run_text), ", ") + (runs.size() > shown.size() ? ", ..." : "");
}

std::string collective_text(const Call& call) {
  using enum Collective::State;
  if (!call.collective) return {};
  const Collective& collective = *call.collective;
  std::string text =
      concat({collective.worker ? "part of " : "", "collective ",
              std::to_string(collective.sequence), " of group ", shown_name(collective.group)});
  if (collective.worker) return text;
  if (!collective.members.empty()) text += concat({" (ranks ", members_text(collective), ")"});
  if (collective.peer >= 0) text += " with rank " + std::to_string(collective.peer);
  if (collective.state == kUnknown) return text + ", completion unknown";
  if (collective.state == kPending) return text + ", not completed";
  return concat({text, ", ", state_name(collective.state), " after ",
                 format_duration(std::max(collective.end_ns, call.start_ns) - call.start_ns)});
}

std::string_view event_kind_name(EventKind kind) {
  return without_namespace(kEventNames[static_cast<size_t>(kind)]);
}

std::string EventText::line() const {
  return concat({heading, tensors.empty() ? "" : ": ", join(tensors, ", ")});
}

EventText event_text(const Entry& entry, NamedMemory* memory) {
  const Call& call = *entry.call;
  const std::optional<EventKind> kind = call.event();
  if (!kind) return {};
  EventText text{event_heading(call, *kind), {}};
  for_each_name(call, [&](const Value& type, const TensorRef& tensor, const TensorName* name,
                          size_t index, bool is_result) {
    if (is_result) return;
    std::string& item = text.tensors.emplace_back();
    if (const uint64_t number = entry.inputs[index]; number != kUnnumbered) {
      item = concat({"$", std::to_string(number), ": "});
    }
    append_tensor_type(item, type, call.header());
    const std::string label = tensor_label(call, type, tensor, name, memory);
    if (!label.empty()) item.append(" ").append(label);
  });
  return text;
}

}  // namespace torchtap::output
