#include "core/output/report/ranges.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/reader/value_reader.h"

namespace torchtap::output {
namespace {

constexpr size_t kMostCells = 40'000;
constexpr size_t kMostColumns = 120;
constexpr size_t kMostRangeRows = 5'000;

bool is_floating(const Call& call, const TensorValues& values) {
  const Words words =
      values.access == Access::kResult ? call.results->values : call.arguments->values;
  uint32_t place = 0;
  std::string_view dtype;
  for_each_tensor(words, [&](const Value& tensor) {
    if (place++ == values.tensor) dtype = call.header().dtypes[tensor.tensor().dtype];
  });
  return dtype.starts_with("float") || dtype.starts_with("bfloat") || dtype.starts_with("complex");
}

void write_rounded(JsonWriter& json, double value) {
  if (!std::isfinite(value)) return json.real(value);
  std::array<char, 32> digits{};
  const auto end =
      std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general, 5);
  json.raw({digits.begin(), end.ptr});
}

}  // namespace

Ranges::Ranges(const Survey& survey) : first_(survey.axis().first) {
  const size_t rows = std::clamp<size_t>(survey.module_phases(), 1, kMostRangeRows);
  const uint64_t span = survey.axis().last - first_;
  width_ = span / std::min(kMostCells / rows, kMostColumns) + 1;
  columns_ = span / width_ + 1;
}

void Ranges::add(const Call& call, const Place& place, uint64_t position) {
  if (!call.finished()) return;
  for (const TensorValues& values : call.values) {
    if (values.access == Access::kRead || !values.checked() || values.count == 0 ||
        values.has(TensorValues::kUninitialised) || !is_floating(call, values)) {
      continue;
    }
    Cell* cell = cell_of({place.module, call.phase()}, position);
    if (cell == nullptr) return;
    cell->nans += values.summary.nans;
    cell->infs += values.infs();
    if (values.finite() == 0) continue;
    cell->min = std::min(cell->min, values.summary.min);
    cell->max = std::max(cell->max, values.summary.max);
    cell->sum_of_squares += values.summary.sum_of_squares;
    cell->finite += values.finite();
  }
}

Ranges::Cell* Ranges::cell_of(const Key& key, uint64_t position) {
  if (rows_.size() >= kMostRangeRows && !rows_.contains(key)) {
    rows_left_out_ = true;
    return nullptr;
  }
  std::vector<Cell>& row = rows_.try_emplace(key, columns_).first->second;
  return &row[std::min<uint64_t>((position - first_) / width_, columns_ - 1)];
}

void Ranges::write_cell(JsonWriter& json, const Cell& cell) {
  if (cell.finite + cell.nans + cell.infs == 0) return json.null();
  json.open('[');
  const double rms =
      std::sqrt(cell.sum_of_squares / std::max(1.0, static_cast<double>(cell.finite)));
  for (const double figure : {cell.min, cell.max, rms}) {
    cell.finite != 0 ? write_rounded(json, figure) : json.null();
  }
  json.integer(cell.nans);
  json.integer(cell.infs);
  json.close(']');
}

void Ranges::write(JsonWriter& json) const {
  json.open('{');
  json.key("width").integer(width_);
  json.key("columns").integer(columns_);
  json.key("rows_left_out").boolean(rows_left_out_);
  json.key("rows").open('[');
  for (const auto& [key, cells] : rows_) {
    json.open('{');
    json.key("module").integer(key.first);
    json.key("phase").integer(static_cast<unsigned>(key.second));
    json.key("cells").open('[');
    for (const Cell& cell : cells) write_cell(json, cell);
    json.close(']');
    json.close('}');
  }
  json.close(']');
  json.close('}');
}

}  // namespace torchtap::output
