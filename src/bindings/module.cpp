#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/crc32c.h"
#include "base/text/numbers.h"
#include "base/text/strings.h"
#include "base/text/table.h"
#include "bindings/bindings.h"
#include "core/model/module_path.h"
#include "core/output/fact_text.h"
#include "core/reader/tensor_text.h"
#include "format/format.h"

namespace nb = nanobind;

NB_MODULE(_core, module) {
  using namespace torchtap::bindings;
  // A daemon thread or an unfinished generator may still hold a reader at exit.
  nb::set_leak_warnings(false);
  bind_errors();
  bind_reading(module);
  bind_questions(module);
  bind_replay(module);
  bind_report(module);
  bind_export(module);
  bind_logging(module);
  bind_creation(module);

  module.attr("FORMAT_VERSION") = kFormatVersion;
  module.def("format_duration", &format_duration);
  module.def(
      "format_table",
      [](const std::vector<std::vector<std::string>>& rows, std::vector<size_t> right_aligned) {
        return format_table(rows, {.right_aligned = std::move(right_aligned)});
      },
      nb::arg("rows"), nb::arg("right_aligned"));
  module.def("short_dtype", &short_dtype);
  module.def("printable", &printable);
  module.def("shown_path", &shown_path);
  module.def("error_text", &error_text);
  module.def("crc32c", [](uint32_t crc, const nb::bytes& data) {
    return crc32c(crc, {static_cast<const uint8_t*>(data.data()), data.size()});
  });
}
