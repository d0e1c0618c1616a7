#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "bindings/bindings.h"
#include "bindings/selection.h"
#include "core/model/listing.h"
#include "core/model/semantics.h"
#include "core/model/tensor_lookup.h"
#include "core/output/fact_text.h"
#include "core/output/json.h"
#include "core/output/listing_text.h"

namespace nb = nanobind;

namespace torchtap::bindings {
namespace {

// Control returns to Python after this much work, so that Ctrl-C and other threads get a turn.
constexpr size_t kCallsPerPiece = 200'000;
constexpr size_t kBytesPerPiece = size_t{64} << 10;

enum class Style : uint8_t { kPlain, kColumns, kColour, kJson, kCaptured, kEvents };

ListingStyle style_for(const Reader& reader, Level level, Style style, const nb::dict& options) {
  const auto& processes = reader.processes();
  std::set<int64_t> ranks;
  for (const ProcessSummary& process : processes) ranks.insert(process.info.rank);
  const auto wanted = [&](const char* name) { return option<bool>(options, name).value_or(false); };
  return {.colour = style == Style::kColour,
          .indent = level == Level::kAll,
          .pid = processes.size() > ranks.size(),
          .rank = ranks.size() > 1,
          .host = reader.has_several_hosts(),
          .thread = reader.stream_count() > processes.size(),
          .tree = wanted("tree"),
          .stacks = wanted("stacks"),
          .values = wanted("values")};
}

// One line of JSON, with the fields of Python's `Event`.
void append_event_json(std::string& out, const Entry& entry, NamedMemory* names) {
  const Call& call = *entry.call;
  const std::optional<EventKind> kind = call.event();
  if (!kind) return;
  JsonWriter json(out);
  json.open('{');
  json.key("kind").string(event_kind_name(*kind));
  json.key("name").string(call.event_name());
  json.key("number").integer(call.event_number());
  json.key("text").string(event_text(entry, names).line());
  write_call(json.key("call"), entry);
  json.close('}');
  out += '\n';
}

bool labels_tensors(Style style) {
  return style == Style::kColumns || style == Style::kColour || style == Style::kEvents;
}

class Lines {
 public:
  Lines(const nb::bytes& path, Level level, Style style, const nb::dict& options)
      : listing_(to_string(path), select({to_string(path)}, level, options)),
        style_(style),
        indent_(level == Level::kAll),
        names_(labels_tensors(style) ? &listing_.follow_names() : nullptr),
        text_(style_for(listing_.reader(), level, style, options), names_) {}

  // Some whole lines, perhaps none. Returns nullopt at the end of the listing.
  std::optional<nb::str> read() {
    if (listing_.done()) return std::nullopt;
    std::string out;
    size_t budget = kCallsPerPiece;
    while (out.size() < kBytesPerPiece) {
      const Entry* entry = listing_.next(budget);
      if (entry == nullptr) break;
      if (style_ == Style::kPlain) {
        append_text(out, *entry, {.indent = indent_});
      } else if (style_ == Style::kJson || (style_ == Style::kCaptured && entry->call->capture)) {
        append_json(out, *entry);
      } else if (style_ == Style::kEvents) {
        append_event_json(out, *entry, names_);
      } else if (style_ != Style::kCaptured) {
        text_.append(out, *entry);
      }
    }
    return to_str(out);
  }

  const Reader& reader() const { return listing_.reader(); }

 private:
  Listing listing_;
  Style style_;
  bool indent_;
  NamedMemory* names_;
  ListingText text_;
};

nb::dict recorded_options(const nb::bytes& path) {
  const Reader reader(to_string(path));
  uint64_t recorded = 0;
  for (const ProcessSummary& process : reader.processes()) recorded |= process.recorded;
  nb::dict options;
  options["values"] = (recorded & kRecordedValues) != 0;
  options["replayable"] = (recorded & kRecordedReplay) != 0;
  options["memory"] = (recorded & kRecordedMemory) != 0;
  options["stacks"] = (recorded & kRecordedStacks) != 0;
  return options;
}

// A dict for each, with the fields of Python's `ProcessException`.
nb::list process_exceptions(const nb::bytes& path) {
  const Reader reader(to_string(path));
  if (!reader.processes().empty() && !reader.any_recorded(kRecordedProgram)) {
    throw TraceError(lacks_program_facts("exceptions"));
  }
  const auto text_if = [](std::string_view text) {
    return text.empty() ? nb::none() : nb::object(to_str(text));
  };
  const auto number_if = [](bool known, int64_t number) {
    return known ? nb::cast(number) : nb::none();
  };
  nb::list all;
  for (const ProcessSummary& process : reader.processes()) {
    if (!process.exception) continue;
    const ProcessException& exception = *process.exception;
    const nb::dict fields;
    fields["type"] = to_str(exception.type);
    fields["message"] = to_str(exception.message);
    fields["file"] = text_if(exception.file);
    fields["line"] = number_if(exception.line != 0, exception.line);
    fields["user_file"] = text_if(exception.user_file);
    fields["user_line"] = number_if(exception.user_line != 0, exception.user_line);
    fields["pid"] = process.info.pid;
    fields["rank"] = number_if(process.info.rank >= 0, process.info.rank);
    fields["host"] = text_if(process.info.host.view());
    all.append(fields);
  }
  return all;
}

}  // namespace

void bind_reading(nb::module_& module) {
  nb::enum_<Level>(module, "Level")
      .value("call", Level::kCall)
      .value("op", Level::kOp)
      .value("all", Level::kAll);
  nb::enum_<Style>(module, "Style")
      .value("plain", Style::kPlain)
      .value("columns", Style::kColumns)
      .value("colour", Style::kColour)
      .value("json", Style::kJson)
      .value("captured", Style::kCaptured)
      .value("events", Style::kEvents);
  nb::enum_<Phase>(module, "Phase")
      .value("forward", Phase::kForward)
      .value("backward", Phase::kBackward)
      .value("optimizer", Phase::kOptimizer);

  module.def("check_trace", &recorded_options);
  module.def("exceptions", &process_exceptions);
  module.def("windows",
             [](const nb::bytes& path) { return to_str(Reader(to_string(path)).windows()); });
  module.def("unknown_tensor",
             [](const std::vector<nb::bytes>& paths, const std::vector<nb::bytes>& patterns) {
               Progress progress = progress_to(nb::none());
               return unknown_tensor_pattern(to_strings(paths), to_strings(patterns), progress);
             });
  module.def("count_calls", [](const nb::bytes& path) {
    Progress progress = progress_to(nb::none());
    Reader reader(to_string(path));
    const uint64_t count = count_calls(reader, progress);
    return nb::make_tuple(count, reader.warnings());
  });
  module.def("named_operators", &named_operators);

  nb::class_<Lines>(module, "Lines")
      .def(nb::init<const nb::bytes&, Level, Style, const nb::dict&>())
      .def("read", &Lines::read)
      .def("warnings", [](const Lines& lines) { return lines.reader().warnings(); });
}

}  // namespace torchtap::bindings
