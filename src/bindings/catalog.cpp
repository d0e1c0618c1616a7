// The module torchtap.catalog._native. Results reach Python as finished text, which it prints, or
// as JSON, which it parses.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "core/catalog/api_list.h"
#include "core/catalog/diff.h"
#include "core/catalog/error.h"
#include "core/catalog/list_reader.h"
#include "core/catalog/render_ops.h"
#include "core/questions/coverage/decompositions.h"
#include "core/questions/coverage/render_coverage.h"

namespace nb = nanobind;

namespace torchtap::catalog {
using namespace bindings;
using namespace questions::coverage;
namespace {

// Control returns to Python after this many calls of a trace, so that Ctrl-C works.
constexpr size_t kCallsPerRead = 100'000;

using Conditions = std::vector<std::pair<std::string, Strings>>;

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void bind_catalog(nb::module_& module) {
  module.attr("MAX_SNAPSHOT_BYTES") = kMaxSnapshotBytes;
  module.def("frame_snapshot", &frame_snapshot);
  module.def("looks_like_snapshot",
             [](const nb::bytes& text) { return looks_like_snapshot(view(text)); });

  nb::class_<Catalog>(module, "Catalog")
      .def("__init__",
           [](Catalog* self, const nb::bytes& text, const std::string& source) {
             new (self) Catalog(parse_snapshot(view(text), source), source);
           })
      .def("__len__", [](const Catalog& self) { return self.ops().size(); })
      .def("torch_version", &Catalog::torch_version)
      .def("is_backend", &Backend::is_name)
      .def("has",
           [](const Catalog& self, std::string_view name) {
             return !look_up(self, parse_name(self, name)).empty();
           })
      .def("keys",
           [](const Catalog& self) {
             std::vector<std::pair<std::string_view, std::string_view>> keys;
             for (const Key& key : self.keys()) keys.emplace_back(key.name, name_of(key.source));
             return keys;
           })
      .def("resolve",
           [](const Catalog& self, std::string_view name) {
             const Op& op = resolve(self, name);
             return concat({op.name, ".", op.schema.overload});
           })
      .def("kernel", [](const Catalog& self, std::string_view name, std::string_view key) {
        return name_of(kernel_of(resolve(self, name), self.key(key)));
      });

  nb::class_<Labels>(module, "Labels")
      .def(nb::init<const Catalog&, std::string_view, std::string_view>())
      .def("warnings", &Labels::warnings);

  nb::class_<Rows>(module, "Rows")
      .def(
          "__init__",
          [](Rows* self, const Catalog& catalog, const Labels* labels, const Backend* lacking,
             const Strings& patterns, const Conditions& conditions, const Strings& keys,
             bool unique, bool native_order) {
            new (self)
                Rows(catalog, {patterns, conditions, lacking, labels, keys, unique}, native_order);
          },
          nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
          nb::arg(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("__len__", [](const Rows& self) { return self.ops().size(); })
      .def("warnings", &Rows::warnings)
      .def("json_of",
           [](const Rows& self, std::string_view name) {
             return json_of(self, resolve(self.catalog(), name));
           })
      .def("render", &render_rows)
      .def("totals", &render_totals)
      .def("functorch", &render_functorch)
      .def("diff", &render_diff);
}

void bind_backend(nb::module_& module) {
  const nb::keep_alive<0, 1> keeps_catalog;
  nb::class_<Backend>(module, "Backend")
      .def_static("named", &Backend::named, keeps_catalog)
      .def_static("built_into", &Backend::built_into, keeps_catalog)
      .def_static("declared", &Backend::declared, keeps_catalog)
      .def_static(
          "from_text",
          [](const Catalog& catalog, const std::string& source, std::string_view text,
             bool composites) {
            OpList list(catalog, source, read_list(catalog, source, text), false);
            return Backend::listed(catalog, std::move(list), composites);
          },
          keeps_catalog)
      .def_static(
          "from_names",
          [](const Catalog& catalog, const std::string& source, const std::vector<NamedItem>& names,
             bool exact, bool composites) {
            OpList list(catalog, source, read_named_items(source, names), exact);
            return Backend::listed(catalog, std::move(list), composites);
          },
          keeps_catalog)
      .def("lacks",
           [](const Backend& self, std::string_view name, std::string_view overload,
              const TensorDtypes& tensors) {
             if (self.list() != nullptr && is_bookkeeping(name)) return false;
             return self.judge_dtypes(self.judge(name, overload), name, overload, tensors).lacks();
           })
      .def("has_own_paths", &Backend::has_own_paths)
      .def("stand_in", &describe_stand_in)
      .def("warnings", [](const Backend& self) { return self.warnings(); });
}

std::vector<Path> read_stand_in(const Backend& backend, const std::vector<nb::bytes>& traces,
                                const Strings& failures) {
  return read_paths(backend,
                    map_to_vector<std::string>(traces, [](auto& path) { return to_string(path); }),
                    failures);
}

void bind_coverage(nb::module_& module) {
  nb::class_<Paths>(module, "Paths")
      .def(nb::init<bool>())
      .def("collected", &Paths::collected)
      .def("give_up", &Paths::give_up)
      .def("finish",
           [](Paths& self, const Backend& backend, const std::vector<nb::bytes>& traces,
              const Strings& failures) { self.finish(read_stand_in(backend, traces, failures)); });

  nb::class_<Coverage>(module, "Coverage")
      .def(
          "__init__",
          [](Coverage* self, const Backend& backend, Paths& paths, const nb::bytes& path,
             bool all_signatures) {
            new (self) Coverage(to_string(path), backend, paths, all_signatures);
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("read", [](Coverage& self) { return self.read(kCallsPerRead); })
      .def("calls_to_decompose", &calls_to_decompose)
      .def("set_decompositions",
           [](Coverage& self, const std::vector<std::optional<Strings>>& lacking) {
             set_decompositions(self, lacking);
           })
      .def("read_decompositions",
           [](Coverage& self, const std::vector<nb::bytes>& traces, const Strings& failures) {
             set_decompositions(self, read_stand_in(self.backend(), traces, failures));
           })
      .def("has_gaps",
           [](Coverage& self) {
             return std::ranges::any_of(self.required_ops(), &Verdict::lacks, &RequiredOp::verdict);
           })
      .def("warnings", &Coverage::warnings)
      .def("trace_warnings", [](const Coverage& self) { return self.reader().warnings(); })
      .def("text", [](Coverage& self, bool colour) { return to_str(coverage_text(self, colour)); })
      .def("json", &coverage_json)
      .def("signatures", &coverage_signatures);
}

void bind_api(nb::module_& module) {
  nb::class_<ApiList>(module, "ApiList")
      .def(nb::init<>())
      .def(nb::init<const Catalog&>())
      .def("add", &ApiList::add)
      .def("merge", &ApiList::merge)
      .def("yaml", &ApiList::yaml)
      .def("json", &ApiList::json)
      .def("diff", &ApiList::diff);
}

}  // namespace
}  // namespace torchtap::catalog

NB_MODULE(_native, module) {
  using namespace torchtap;
  using namespace torchtap::bindings;
  // A catalog in a global may outlive the module.
  nb::set_leak_warnings(false);
  // This import registers the translation of TraceError to Python.
  nb::module_::import_("torchtap._core");
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const catalog::CatalogError& error) {
      const nb::object type = nb::module_::import_("torchtap.catalog._errors").attr("CatalogError");
      PyErr_SetObject(type.ptr(), to_str(error.what()).ptr());
    }
  });
  catalog::bind_catalog(module);
  catalog::bind_backend(module);
  catalog::bind_coverage(module);
  catalog::bind_api(module);
}
