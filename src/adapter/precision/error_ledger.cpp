#include "adapter/precision/error_ledger.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>

#include "adapter/origin/intercepted/call_origin.h"
#include "adapter/precision/rerun.h"

namespace torchtap::adapter {
namespace {

// Elements that are not finite in float64 either are ignored: precision is not their cause.
double relative_error(const Outcome& outcome) {
  const at::Tensor unusable = outcome.wide.isfinite().logical_not();
  const at::Tensor wide = outcome.wide.masked_fill(unusable, 0);
  const at::Tensor actual = outcome.actual.to(wide.scalar_type()).masked_fill(unusable, 0);
  const auto difference = actual.sub(wide).abs().max().item<double>();
  if (!std::isfinite(difference)) return std::numeric_limits<double>::infinity();
  if (difference == 0) return 0;
  const auto scale = wide.abs().max().item<double>();
  return scale > 0 ? difference / scale : 1;
}

// Empty if no result is floating-point or complex.
std::optional<double> worst_error(const std::vector<Outcome>& outcomes) {
  const OwnCalls own;
  std::optional<double> worst;
  for (const Outcome& outcome : outcomes) {
    const c10::ScalarType dtype = outcome.wide.scalar_type();
    if (dtype == c10::kDouble || dtype == c10::kComplexDouble) {
      worst = std::max(worst.value_or(0), relative_error(outcome));
    }
  }
  return worst;
}

void add_error(ErrorLedger::Row& row, double error, const std::string& op) {
  if (row.calls++ == 0 || error > row.worst) {
    row.worst = error;
    row.worst_op = op;
  }
  if (std::isfinite(error)) {
    row.finite_total += error;
  } else {
    ++row.non_finite;
  }
}

std::vector<ErrorLedger::Row> ranked(const std::map<std::string, ErrorLedger::Row>& rows) {
  std::vector<ErrorLedger::Row> ranking;
  for (const auto& [name, row] : rows) ranking.emplace_back(row).name = name;
  std::ranges::stable_sort(ranking, std::greater<>(), &ErrorLedger::Row::worst);
  return ranking;
}

}  // namespace

double ErrorLedger::Row::mean() const {
  return calls > non_finite ? finite_total / static_cast<double>(calls - non_finite) : worst;
}

ErrorLedger::ErrorLedger() : Mode({.infrastructure = true}) {}

void ErrorLedger::handle(Call& call) {
  const CallOrigin* origin =
      origin_of_call(call.schema().name(), Locator::top_frame(), node_built_by(call));
  if (origin->compiling || !can_rerun(call) || narrowest_float(call) == c10::kDouble) return;
  const auto outcomes =
      answer_and_rerun(call, c10::kDouble, [](const at::Tensor& tensor, c10::ScalarType dtype) {
        return tensor.to(dtype, /*non_blocking=*/false, /*copy=*/true);
      });
  const std::optional<double> error = outcomes ? worst_error(*outcomes) : std::nullopt;

  const std::scoped_lock lock(mutex_);
  skipped_ += outcomes ? 0 : 1;
  if (!error) return;
  ++checked_;
  const std::string op = call.name();
  const OriginRecord& record = origin->record;
  add_error(ops_[op], *error, op);
  if (record.module.key != 0) {
    const std::string_view path = record.module.view.empty() ? "<root>" : record.module.view;
    add_error(modules_[c10::str(path, " (", record.module_class.view, ")")], *error, op);
  }
  if (record.source.file.key != 0) {
    add_error(lines_[c10::str(record.source.file.view, ":", record.source.line)], *error, op);
  }
}

ErrorLedger::Report ErrorLedger::report() {
  const std::scoped_lock lock(mutex_);
  return {checked_, skipped_, ranked(ops_), ranked(modules_), ranked(lines_)};
}

}  // namespace torchtap::adapter
