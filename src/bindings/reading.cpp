#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "analysis/listing.h"
#include "analysis/stats.h"
#include "bindings/bindings.h"
#include "render/json.h"
#include "render/text.h"

namespace nb = nanobind;

namespace torchtap {
namespace {

// Work is handed back to Python in pieces of this size, so that Ctrl-C and other threads get a
// turn.
constexpr size_t kCallsPerPiece = 200'000;
constexpr size_t kBytesPerPiece = size_t{64} << 10;

enum class Style : uint8_t { kPlain, kColumns, kColour, kJson };

class Lines {
 public:
  Lines(const nb::bytes& path, Level level, const std::vector<nb::bytes>& patterns, uint64_t start,
        uint64_t stop, Style style)
      : listing_(to_string(path), select(level, patterns, start, stop)),
        json_(style == Style::kJson) {
    const size_t processes = listing_.reader().processes().size();
    text_ = {.colour = style == Style::kColour,
             .indent = level == Level::kAll,
             .columns = style != Style::kPlain,
             .pid = processes > 1,
             .thread = listing_.reader().stream_count() > processes};
  }

  // Some whole lines, perhaps none; nothing at the end.
  std::optional<nb::str> read() {
    if (listing_.done()) return std::nullopt;
    std::string out;
    size_t budget = kCallsPerPiece;
    while (out.size() < kBytesPerPiece) {
      const Entry* entry = listing_.next(budget);
      if (entry == nullptr) break;
      json_ ? append_json(out, *entry) : append_text(out, *entry, text_);
    }
    return to_str(out);
  }

  const Reader& reader() const { return listing_.reader(); }

 private:
  static Selection select(Level level, const std::vector<nb::bytes>& patterns, uint64_t start,
                          uint64_t stop) {
    Selection selection{level, {}, start, stop};
    for (const nb::bytes& pattern : patterns) selection.patterns.emplace_back(to_string(pattern));
    return selection;
  }

  Listing listing_;
  bool json_;
  TextStyle text_;
};

nb::dict most_first(const std::map<std::string, uint64_t>& counts) {
  std::vector<std::pair<std::string_view, uint64_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& item) { return item.second; });
  nb::dict result;
  for (const auto& [name, count] : sorted) result[to_str(name)] = count;
  return result;
}

nb::list stats_rows(const Stats& stats) {
  nb::list rows;
  for (const OpStats& row : stats.rows()) {
    const nb::dict fields;
    fields["op"] = to_str(row.op);
    fields["overload"] = to_str(row.overload);
    fields["calls"] = row.calls;
    fields["raised"] = row.raised;
    fields["self_ns"] = row.self_ns;
    fields["total_ns"] = row.total_ns;
    fields["dtypes"] = most_first(row.dtypes);
    fields["shapes"] = most_first(row.shapes);
    fields["other_shapes"] = row.other_shapes;
    rows.append(fields);
  }
  return rows;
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
      .value("json", Style::kJson);

  module.def("check_trace", [](const nb::bytes& path) { const Reader reader(to_string(path)); });

  nb::class_<Lines>(module, "Lines")
      .def(nb::init<const nb::bytes&, Level, const std::vector<nb::bytes>&, uint64_t, uint64_t,
                    Style>())
      .def("read", &Lines::read)
      .def("warnings", [](const Lines& lines) { return lines.reader().warnings(); });

  nb::class_<Stats>(module, "Stats")
      .def("__init__", [](Stats* self, const nb::bytes& path,
                          Level level) { new (self) Stats(to_string(path), level); })
      .def("read", [](Stats& stats) { return stats.read(kCallsPerPiece); })
      .def("rows", &stats_rows)
      .def("warnings", [](const Stats& stats) { return stats.reader().warnings(); });
}

}  // namespace torchtap
