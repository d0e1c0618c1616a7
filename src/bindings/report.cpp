#include "core/output/report/report.h"

#include <nanobind/stl/set.h>

#include <utility>

#include "bindings/bindings.h"
#include "bindings/selection.h"

namespace nb = nanobind;
using nb::literals::operator""_a;

namespace torchtap::bindings {

void bind_report(nb::module_& module) {
  module.def(
      "page_data",
      [](const nb::bytes& path, uint64_t max_calls, size_t max_bytes, std::set<uint64_t> pinned,
         const nb::object& callback, const nb::dict& filters, bool setup) {
        Progress progress = progress_to(callback);
        const ReportLimits limits{max_calls, max_bytes, std::move(pinned)};
        const ReportScope scope{select({to_string(path)}, Level::kOp, filters), setup};
        return to_str(page_data(to_string(path), limits, progress, scope));
      },
      "path"_a, "max_calls"_a, "max_bytes"_a, "pinned"_a, "progress"_a.none(),
      "filters"_a = nb::dict(), "setup"_a = false);
}

}  // namespace torchtap::bindings
