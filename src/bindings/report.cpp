#include "core/output/report/report.h"

#include <nanobind/stl/set.h>

#include <utility>

#include "bindings/bindings.h"

namespace nb = nanobind;
using nb::literals::operator""_a;

namespace torchtap::bindings {

void bind_report(nb::module_& module) {
  module.def(
      "page_data",
      [](const nb::bytes& path, uint64_t max_calls, size_t max_bytes, std::set<uint64_t> pinned,
         const nb::object& callback) {
        Progress progress = progress_to(callback);
        const ReportLimits limits{max_calls, max_bytes, std::move(pinned)};
        return to_str(page_data(to_string(path), limits, progress));
      },
      "path"_a, "max_calls"_a, "max_bytes"_a, "pinned"_a, "progress"_a.none());
}

}  // namespace torchtap::bindings
