#include "core/output/report/ranges.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text/numbers.h"
#include "core/model/call_tensors.h"
#include "core/model/dtypes.h"

namespace torchtap::output {
namespace {

constexpr size_t kMaxCells = 40'000;
constexpr size_t kMaxColumns = 120;
constexpr size_t kMaxRangeRows = 5'000;

void write_rounded(JsonWriter& json, double value) {
  if (!std::isfinite(value)) return json.real(value);
  json.raw(rounded(value, 5));
}

}  // namespace

Ranges::Ranges(const Survey& survey) : axis_(survey.axis()) {
  const size_t rows = std::clamp<size_t>(survey.module_phases(), 1, kMaxRangeRows);
  const uint64_t span = axis_.places() - 1;
  width_ = span / std::min(kMaxCells / rows, kMaxColumns) + 1;
  columns_ = span / width_ + 1;
}

void Ranges::add(const Call& call, const CallSite& site, uint64_t position,
                 const Infinities& infinities) {
  if (!call.finished() || call.values.empty()) return;
  const std::vector<CallTensor> outputs = output_tensors(call);
  std::vector<CallTensor> inputs;
  for (const TensorValues& values : call.values) {
    if (values.access == Access::kRead || !values.checked() || values.count == 0 ||
        values.has(TensorValues::kUninitialised)) {
      continue;
    }
    const bool is_result = values.access == Access::kResult;
    if (!is_result && inputs.empty()) inputs = input_tensors(call);
    if (!is_floating(dtype_of(call, (is_result ? outputs : inputs)[values.tensor]))) continue;
    Cell* cell = cell_of({site.module, call.phase()}, position);
    if (cell == nullptr) return;
    cell->nans += values.summary.nans;
    (infinities.masked(values) ? cell->masked : cell->infs) += values.infs();
    if (values.finite() == 0) continue;
    cell->min = std::min(cell->min, values.summary.min);
    cell->max = std::max(cell->max, values.summary.max);
    cell->sum_of_squares += values.summary.sum_of_squares;
    cell->finite += values.finite();
  }
}

Ranges::Cell* Ranges::cell_of(const Key& key, uint64_t position) {
  if (rows_.size() >= kMaxRangeRows && !rows_.contains(key)) {
    rows_left_out_ = true;
    return nullptr;
  }
  std::vector<Cell>& row = rows_.try_emplace(key, columns_).first->second;
  return &row[axis_.place_of(position) / width_];
}

void Ranges::write_cell(JsonWriter& json, const Cell& cell) {
  if (cell.finite + cell.nans + cell.infs + cell.masked == 0) return json.null();
  json.open('[');
  const double rms =
      std::sqrt(cell.sum_of_squares / std::max(1.0, static_cast<double>(cell.finite)));
  for (const double figure : {cell.min, cell.max, rms}) {
    cell.finite != 0 ? write_rounded(json, figure) : json.null();
  }
  json.integer(cell.nans);
  json.integer(cell.infs);
  json.integer(cell.masked);
  json.close(']');
}

void Ranges::write(JsonWriter& json) const {
  json.open('{');
  json.key("columns").open('[');
  for (size_t column = 0; column < columns_; ++column) {
    const uint64_t end = std::min((column + 1) * width_, axis_.places());
    json.integers(std::array{axis_.position_at(column * width_), axis_.position_at(end - 1)});
  }
  json.close(']');
  json.key("rows_left_out").boolean(rows_left_out_);
  json.key("rows").objects(rows_, [&](const auto& row) {
    const auto [module, phase] = row.first;
    json.key("module").integer(module);
    json.key("phase").integer(static_cast<unsigned>(phase));
    json.key("cells").array(row.second, [&](const Cell& cell) { write_cell(json, cell); });
  });
  json.close('}');
}

}  // namespace torchtap::output
