// The questions that run operators. Each takes the address of torch's ExecutorTable.
#include <nanobind/stl/optional.h>

#include "bindings/bindings.h"
#include "bindings/selection.h"
#include "core/model/tensor_lookup.h"
#include "core/questions/match/match.h"
#include "core/questions/replay/replay.h"

namespace nb = nanobind;
using nb::literals::operator""_a;

namespace torchtap::bindings {
namespace {

using namespace replaying;

const ExecutorTable* table_at(uintptr_t address) {
  return reinterpret_cast<const ExecutorTable*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A backend's own threads may need the GIL to finish a kernel.
template <typename Ask>
auto without_gil(const nb::object& callback, const Ask& ask) {
  Progress progress([&callback](double share) {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!callback.is_none()) callback(share);
  });
  const nb::gil_scoped_release released;
  return ask(progress);
}

nb::tuple to_pair(const AnswerWithData& answer) {
  return nb::make_tuple(to_str(answer.json), nb::bytearray(answer.data.data(), answer.data.size()));
}

}  // namespace

void bind_replay(nb::module_& module) {
  module.def(
      "replay",
      [](const nb::bytes& path, uintptr_t executor, const std::optional<nb::bytes>& device,
         std::optional<int64_t> rank, std::optional<int64_t> pid, const nb::object& callback) {
        const ReplayRequest request{to_string(path), table_at(executor), rank, pid};
        const auto tested = device ? std::optional(to_string(*device)) : std::nullopt;
        return to_str(without_gil(callback, [&](Progress& progress) {
          return tested ? device_answer(request, *tested, progress)
                        : replay_answer(request, progress);
        }));
      },
      "path"_a, "executor"_a, "device"_a.none(), "rank"_a.none(), "pid"_a.none(),
      "progress"_a.none());

  module.def(
      "find_tensor",
      [](const nb::bytes& path, const nb::bytes& name, uint64_t at, std::optional<int64_t> rank,
         std::optional<int64_t> pid, const std::optional<nb::bytes>& model) {
        Progress progress = progress_to(nb::none());
        NameQuery query{to_string(name), at, rank, pid};
        if (model) query.model = to_string(*model);
        return find_tensor(to_string(path), query, progress).number;
      },
      "path"_a, "name"_a, "at"_a, "rank"_a.none(), "pid"_a.none(), "model"_a.none());

  module.def(
      "replay_tensor",
      [](const nb::bytes& path, uintptr_t executor, uint64_t tensor, uint64_t at,
         const nb::object& callback) {
        const ReplayRequest request{to_string(path), table_at(executor)};
        return to_pair(without_gil(callback, [&](Progress& progress) {
          return tensor_answer(request, tensor, at, progress);
        }));
      },
      "path"_a, "executor"_a, "tensor"_a, "at"_a, "progress"_a.none());

  module.def(
      "replay_call",
      [](const nb::bytes& path, uintptr_t executor, uint64_t index, const nb::object& callback) {
        const ReplayRequest request{to_string(path), table_at(executor)};
        return to_pair(without_gil(callback, [&](Progress& progress) {
          return call_data_answer(request, index, progress);
        }));
      },
      "path"_a, "executor"_a, "index"_a, "progress"_a.none());

  module.def(
      "match_values",
      [](const nb::bytes& a, const nb::bytes& b, uintptr_t executor, std::optional<int64_t> rank_a,
         std::optional<int64_t> rank_b, std::optional<double> rtol, std::optional<double> atol,
         const nb::dict& filters, const nb::object& callback) {
        const match::Request request{
            {match::RunChoice{to_string(a), rank_a, select({to_string(a)}, Level::kOp, filters)},
             match::RunChoice{to_string(b), rank_b, select({to_string(b)}, Level::kOp, filters)}},
            table_at(executor),
            rtol,
            atol};
        return to_str(without_gil(
            callback, [&](Progress& progress) { return match::match_answer(request, progress); }));
      },
      "a"_a, "b"_a, "executor"_a, "rank_a"_a.none(), "rank_b"_a.none(), "rtol"_a.none(),
      "atol"_a.none(), "filters"_a, "progress"_a.none());
}

}  // namespace torchtap::bindings
