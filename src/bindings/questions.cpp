// One function for each question. Each returns its answer as JSON.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/text/strings.h"
#include "bindings/bindings.h"
#include "bindings/selection.h"
#include "core/questions/check/check.h"
#include "core/questions/diff/diff.h"
#include "core/questions/memory/memory.h"
#include "core/questions/nan/nan.h"
#include "core/questions/nan/watch.h"
#include "core/questions/stats/norms.h"
#include "core/questions/stats/stats.h"
#include "core/questions/why/why.h"

namespace nb = nanobind;
using nb::literals::operator""_a;

namespace torchtap::bindings {

Progress progress_to(const nb::object& callback) {
  return Progress([callback](double share) {
    {
      const nb::gil_scoped_release other_threads;
    }
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!callback.is_none()) callback(share);
  });
}

void bind_questions(nb::module_& module) {
  nb::enum_<GroupBy>(module, "GroupBy")
      .value("op", GroupBy::kOp)
      .value("api", GroupBy::kApi)
      .value("module", GroupBy::kModule)
      .value("line", GroupBy::kLine)
      .value("phase", GroupBy::kPhase)
      .value("module_class", GroupBy::kClass)
      .value("step", GroupBy::kStep);
  module.def(
      "stats",
      [](const nb::bytes& path, Level level, GroupBy by, bool compiling, bool setup, bool tree,
         const std::optional<nb::dict>& filters, const nb::object& callback) {
        Progress progress = progress_to(callback);
        StatsRequest request{level, by, compiling, setup, tree};
        if (filters) request.filters = select({to_string(path)}, level, *filters);
        return to_str(stats_answer(to_string(path), request, progress));
      },
      "path"_a, "level"_a, "by"_a, "compiling"_a, "setup"_a, "tree"_a, "filters"_a.none(),
      "progress"_a.none());

  module.def(
      "norms",
      [](const nb::bytes& path, const nb::dict& filters, size_t max_steps,
         const nb::object& callback) {
        Progress progress = progress_to(callback);
        const Selection selection = select({to_string(path)}, Level::kOp, filters);
        return to_str(norms_answer(to_string(path), selection, max_steps, progress));
      },
      "path"_a, "filters"_a, "max_steps"_a, "progress"_a.none());

  module.def(
      "why",
      [](const nb::bytes& path, uint64_t tensor, uint64_t before, size_t depth,
         const nb::object& callback) {
        Progress progress = progress_to(callback);
        return to_str(why_answer(explain_tensor(to_string(path), tensor, before, depth, progress)));
      },
      "path"_a, "tensor"_a, "before"_a, "depth"_a, "progress"_a.none());

  module.def(
      "why_named",
      [](const nb::bytes& path, const nb::bytes& name, uint64_t before, size_t depth,
         std::optional<int64_t> rank, std::optional<int64_t> pid,
         const std::optional<nb::bytes>& model, const nb::object& callback) {
        Progress progress = progress_to(callback);
        NameQuery query{to_string(name), before, rank, pid};
        if (model) query.model = to_string(*model);
        return to_str(why_answer(explain_tensor(to_string(path), query, depth, progress)));
      },
      "path"_a, "name"_a, "before"_a, "depth"_a, "rank"_a.none(), "pid"_a.none(), "model"_a.none(),
      "progress"_a.none());

  module.def(
      "nan",
      [](const nb::bytes& path, bool all, const nb::object& callback) {
        Progress progress = progress_to(callback);
        return to_str(nan_answer(to_string(path), all, progress));
      },
      "path"_a, "all"_a, "progress"_a.none());

  module.def("rule_names", &check::rule_names);
  module.def(
      "check",
      [](const nb::bytes& path, const std::vector<nb::bytes>& only,
         const std::vector<nb::bytes>& ignore, const nb::object& callback) {
        Progress progress = progress_to(callback);
        const check::RuleChoice choice{map_to_vector(only, to_string),
                                       map_to_vector(ignore, to_string)};
        return to_str(check::check_answer(to_string(path), choice, progress));
      },
      "path"_a, "only"_a, "ignore"_a, "progress"_a.none());

  module.def(
      "memory",
      [](const nb::bytes& path, std::string_view by, const nb::bytes& device,
         std::optional<int64_t> rank, std::optional<uint64_t> at, size_t samples,
         const nb::object& callback) {
        Progress progress = progress_to(callback);
        const memory::MemoryRequest request{to_string(device), rank, at, samples};
        return to_str(memory::memory_answer(to_string(path), request, by, progress));
      },
      "path"_a, "by"_a, "device"_a, "rank"_a.none(), "at"_a.none(), "samples"_a,
      "progress"_a.none());
  module.def("format_bytes", &format_bytes);

  nb::class_<NanWatch>(module, "NanWatch")
      .def(
          "__init__",
          [](NanWatch* self, const nb::bytes& path) { new (self) NanWatch(to_string(path)); },
          "path"_a)
      .def("must_stop", &NanWatch::must_stop);

  module.def(
      "diff",
      [](const nb::bytes& a, const nb::bytes& b, std::optional<int64_t> rank_a,
         std::optional<int64_t> rank_b, std::optional<double> rtol, std::optional<double> atol,
         std::optional<int64_t> step_offset, bool replicas, bool aligned, const nb::dict& filters,
         const nb::object& callback) {
        Progress progress = progress_to(callback);
        std::optional<Tolerance> tolerance;
        if (rtol || atol) tolerance = {rtol.value_or(0), atol.value_or(0)};
        // `tail` counts the calls of run B, within its rank. Each run then has its own rank.
        const nb::dict options = nb::cast<nb::dict>(filters.attr("copy")());
        options["rank"] = rank_b;
        Selection selection = select({to_string(b)}, Level::kOp, options);
        selection.origin.rank.reset();
        return to_str(diff_answer({RunChoice{to_string(a), rank_a, selection},
                                   RunChoice{to_string(b), rank_b, selection}},
                                  {tolerance, step_offset, replicas, aligned}, progress));
      },
      "a"_a, "b"_a, "rank_a"_a.none(), "rank_b"_a.none(), "rtol"_a.none(), "atol"_a.none(),
      "step_offset"_a.none(), "replicas"_a, "aligned"_a, "filters"_a, "progress"_a.none());
}

}  // namespace torchtap::bindings
