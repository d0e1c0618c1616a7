#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <set>
#include <utility>

#include "bindings/bindings.h"
#include "bindings/selection.h"
#include "core/model/listing.h"
#include "core/model/semantics.h"
#include "core/output/json.h"
#include "core/output/listing_text.h"

namespace nb = nanobind;

namespace torchtap::bindings {
namespace {

// Control returns to Python after this much work, so that Ctrl-C and other threads get a turn.
constexpr size_t kCallsPerPiece = 200'000;
constexpr size_t kBytesPerPiece = size_t{64} << 10;

enum class Style : uint8_t { kPlain, kColumns, kColour, kJson, kCaptured };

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

class Lines {
 public:
  Lines(const nb::bytes& path, Level level, Style style, const nb::dict& options)
      : listing_(to_string(path), select({to_string(path)}, level, options)),
        style_(style),
        indent_(level == Level::kAll),
        text_(style_for(listing_.reader(), level, style, options)) {}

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
  ListingText text_;
};

nb::dict recorded_options(const nb::bytes& path) {
  const Reader reader(to_string(path));
  uint64_t recorded = 0;
  for (const ProcessSummary& process : reader.processes()) recorded |= process.recorded;
  nb::dict options;
  options["values"] = (recorded & kRecordedValues) != 0;
  options["stacks"] = (recorded & kRecordedStacks) != 0;
  return options;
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
      .value("captured", Style::kCaptured);
  nb::enum_<Phase>(module, "Phase")
      .value("forward", Phase::kForward)
      .value("backward", Phase::kBackward)
      .value("optimizer", Phase::kOptimizer);

  module.def("check_trace", &recorded_options);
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
