#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "bindings/bindings.h"
#include "bindings/selection.h"
#include "core/model/listing.h"
#include "core/output/json.h"
#include "core/output/listing_text.h"
#include "core/questions/stats/origin_stats.h"
#include "core/questions/stats/stats.h"

namespace nb = nanobind;

namespace torchtap::bindings {
namespace {

// Work is handed back to Python in pieces of this size, so that Ctrl-C and other threads get a
// turn.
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

  // Some whole lines, perhaps none; nothing at the end.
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

nb::dict most_first(const std::map<std::string, uint64_t>& counts) {
  std::vector<std::pair<std::string_view, uint64_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& item) { return item.second; });
  nb::dict result;
  for (const auto& [name, count] : sorted) result[to_str(name)] = count;
  return result;
}

nb::object text(const std::optional<std::string>& name) {
  return name ? nb::object(to_str(*name)) : nb::none();
}

nb::dict totals_fields(const CallTotals& row) {
  nb::dict fields;
  fields["calls"] = row.calls;
  fields["raised"] = row.raised;
  fields["self_ns"] = row.self_ns;
  fields["total_ns"] = row.total_ns;
  fields["flops"] = row.cost.flops;
  fields["bytes"] = row.cost.bytes;
  return fields;
}

nb::list waste_rows(const TotalsPass& pass) {
  nb::list rows;
  for (const Waste& row : pass.waste().rows()) {
    const nb::dict fields;
    fields["kind"] = to_str(waste_name(row.kind));
    fields["file"] = text(row.file);
    fields["line"] = row.line != 0 ? nb::cast(row.line) : nb::none();
    fields["op"] = to_str(row.op);
    fields["overload"] = to_str(row.overload);
    fields["calls"] = row.calls;
    fields["total_ns"] = row.total_ns;
    fields["bytes"] = row.bytes;
    fields["api"] = text(row.api);
    fields["module"] = text(row.module);
    fields["types"] = to_str(row.types);
    rows.append(fields);
  }
  return rows;
}

nb::list stats_rows(const Stats& stats) {
  nb::list rows;
  for (const OpStats& row : stats.rows()) {
    const nb::dict fields = totals_fields(row);
    fields["op"] = to_str(row.op);
    fields["overload"] = to_str(row.overload);
    fields["dtypes"] = most_first(row.dtypes);
    fields["shapes"] = most_first(row.shapes);
    fields["other_shapes"] = row.other_shapes;
    rows.append(fields);
  }
  return rows;
}

nb::list group_rows(const OriginStats& stats) {
  nb::list rows;
  for (const GroupStats& row : stats.rows()) {
    const nb::dict fields = totals_fields(row);
    fields["name"] = text(row.key.name);
    fields["line"] = row.key.line != 0 ? nb::cast(row.key.line) : nb::none();
    fields["module_class"] = text(row.key.module_class);
    fields["root_class"] = text(row.key.root_class);
    fields["ops"] = most_first(row.ops);
    rows.append(fields);
  }
  return rows;
}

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
  nb::enum_<GroupBy>(module, "GroupBy")
      .value("api", GroupBy::kApi)
      .value("module", GroupBy::kModule)
      .value("line", GroupBy::kLine)
      .value("phase", GroupBy::kPhase);

  module.def("check_trace", &recorded_options);

  nb::class_<Lines>(module, "Lines")
      .def(nb::init<const nb::bytes&, Level, Style, const nb::dict&>())
      .def("read", &Lines::read)
      .def("warnings", [](const Lines& lines) { return lines.reader().warnings(); });

  nb::class_<TotalsPass>(module, "TotalsPass")
      .def("waste", &waste_rows)
      .def("warnings", [](const TotalsPass& pass) { return pass.reader().warnings(); });

  nb::class_<Stats, TotalsPass>(module, "Stats")
      .def("__init__", [](Stats* self, const nb::bytes& path, Level level,
                          bool compiling) { new (self) Stats(to_string(path), level, compiling); })
      .def("read", [](Stats& stats) { return stats.read(kCallsPerPiece); })
      .def("rows", &stats_rows);

  nb::class_<OriginStats, TotalsPass>(module, "OriginStats")
      .def("__init__",
           [](OriginStats* self, const nb::bytes& path, Level level, GroupBy by, bool compiling) {
             new (self) OriginStats(to_string(path), level, by, compiling);
           })
      .def("read", [](OriginStats& stats) { return stats.read(kCallsPerPiece); })
      .def("rows", &group_rows);
}

}  // namespace torchtap::bindings
