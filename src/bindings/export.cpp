// `torchtap export` and Trace.to_arrow. The core encodes the data, and Python writes it out.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "bindings/selection.h"
#include "core/output/export/files.h"
#include "core/output/export/groups.h"
#include "core/output/export/tables.h"

namespace nb = nanobind;
using nb::literals::operator""_a;

namespace torchtap::bindings {
namespace {

class Export {
 public:
  Export(const std::vector<nb::bytes>& paths, Level level, const nb::dict& options)
      : listing_(to_strings(paths), select(to_strings(paths), level, options)) {}

  template <auto Write>
  uint64_t file(const nb::callable& write, const nb::object& callback) {
    Progress progress = progress_to(callback);
    return Write(listing_, [&](std::string_view piece) { write(to_bytes(piece)); }, progress);
  }

  uint64_t tables(const nb::object& calls, const nb::object& tensors, const nb::object& lifetimes,
                  const nb::object& callback) {
    Progress progress = progress_to(callback);
    return export_tables(listing_, sink_to(calls), sink_to(tensors), sink_to(lifetimes), progress);
  }

  std::string first_process() const {
    const auto& processes = listing_.reader().processes();
    return processes.empty() ? "empty" : process_label(processes.front().info);
  }

  bool has_memory() const { return listing_.reader().any_recorded(kRecordedMemory); }

  std::vector<std::string> warnings() const { return listing_.reader().warnings(); }

 private:
  static nb::bytes to_bytes(std::string_view bytes) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it.
    return nb::bytes(bytes.data(), bytes.size());
  }

  static nb::tuple buffers_of(const Column& column) {
    nb::list children;
    for (const Column& child : column.children()) children.append(buffers_of(child));
    return nb::make_tuple(static_cast<int>(column.type()), column.rows(),
                          to_bytes(column.validity()), to_bytes(column.offsets()),
                          to_bytes(column.data()), children);
  }

  static BatchSink sink_to(const nb::object& write) {
    if (write.is_none()) return {};
    return [&write](const Batch& batch) {
      const nb::dict columns;
      for (size_t index = 0; index < batch.columns.size(); ++index) {
        columns[to_str(batch.names[index])] = buffers_of(batch.columns[index]);
      }
      write(columns);
    };
  }

  Listing listing_;
};

}  // namespace

void bind_export(nb::module_& module) {
  nb::class_<Export>(module, "Export")
      .def(nb::init<const std::vector<nb::bytes>&, Level, const nb::dict&>())
      .def("perfetto", &Export::file<export_perfetto>, "write"_a, "progress"_a.none())
      .def("dot", &Export::file<export_dot>, "write"_a, "progress"_a.none())
      .def("tables", &Export::tables, "calls"_a.none(), "tensors"_a.none(), "lifetimes"_a.none(),
           "progress"_a.none())
      .def("first_process", &Export::first_process)
      .def("has_memory", &Export::has_memory)
      .def("warnings", &Export::warnings);
}

}  // namespace torchtap::bindings
