// The interceptor's entry points. They are called with the GIL, and return null with an exception
// set if they fail.
#include "adapter/python/handlers/convert.h"

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

#include <memory>
#include <string>
#include <vector>

#include "adapter/intercept/hooks.h"
#include "adapter/intercept/mode_stack.h"
#include "adapter/intercept/names.h"
#include "adapter/precision/error_ledger.h"
#include "adapter/precision/upcast.h"
#include "adapter/python/handlers/bypasses.h"
#include "adapter/python/handlers/python_handler.h"
#include "base/text/strings.h"
#include "base/text/table.h"
#include "torchtap/kernels.h"
#include "torchtap/mode.h"

namespace torchtap::adapter {
namespace {

using Owned = std::shared_ptr<void>;

template <typename Action>
PyObject* to_python(const Action& action) {
  HANDLE_TH_ERRORS
  return py::object(action()).release().ptr();
  END_HANDLE_TH_ERRORS
}

Owned& content_of(PyObject* capsule) {
  return *static_cast<Owned*>(PyCapsule_GetPointer(capsule, nullptr));
}

template <typename Derived>
std::shared_ptr<Derived> mode_in(PyObject* capsule) {
  return std::static_pointer_cast<Derived>(std::static_pointer_cast<Mode>(content_of(capsule)));
}

py::object capsule_of(Owned content) {
  return own(PyCapsule_New(new Owned(std::move(content)), nullptr,
                           [](PyObject* capsule) { delete &content_of(capsule); }));
}

py::object start_for_process(const std::shared_ptr<Mode>& mode) {
  enter_for_process(mode);
  return capsule_of(mode);
}

py::object text_or_none(std::string_view text, bool present) {
  if (!present) return py::none();
  return own(PyUnicode_DecodeFSDefault(std::string(text).c_str()));
}

py::object text_or_none(const Text& text) { return text_or_none(text.view, text.key != 0); }

// Whether the pattern matches composites, and otherwise only `out=` variants. A mode would then see
// none of the calls that the user means.
bool names_only_composites(const std::string& text) {
  const OperatorPattern pattern(text);
  bool composite = false;
  for (const c10::OperatorHandle& op : defined_operators()) {
    if (!pattern.matches(op.operator_name())) continue;
    if (computed_kernel(entry_of(op), c10::DispatchKey::CPU).composite &&
        computed_kernel(entry_of(op), c10::DispatchKey::CUDA).composite) {
      composite = true;
    } else if (std::ranges::none_of(op.schema().arguments(), &c10::Argument::is_out)) {
      return false;
    }
  }
  return composite;
}

}  // namespace
}  // namespace torchtap::adapter

using namespace torchtap;
using namespace torchtap::adapter;

#pragma GCC visibility push(default)
extern "C" {

// `ops` is a list of patterns.
PyObject* torchtap_make_mode(PyObject* function, PyObject* ops) {
  return to_python([&] {
    return capsule_of(make_mode(mode_handler(function), {.ops = py::cast<Strings>(ops)}));
  });
}

// These three return a scope, which lasts until torchtap_leave.
PyObject* torchtap_enter_mode(PyObject* mode) {
  return to_python([&] { return capsule_of(std::make_shared<ModeScope>(mode_in<Mode>(mode))); });
}

PyObject* torchtap_enter_override(PyObject* function, PyObject* op, PyObject* key) {
  return to_python([&] {
    const auto number = static_cast<c10::DispatchKey>(py::cast<int>(key));
    return capsule_of(std::make_shared<WatchedOverride>(py::cast<std::string>(op), number,
                                                        override_handler(function, number)));
  });
}

PyObject* torchtap_enter_fallthrough(PyObject* op, PyObject* key) {
  return to_python([&] {
    const auto number = static_cast<c10::DispatchKey>(py::cast<int>(key));
    return capsule_of(std::make_shared<Override>(py::cast<std::string>(op), number, kFallthrough));
  });
}

PyObject* torchtap_leave(PyObject* scope) {
  content_of(scope).reset();
  Py_RETURN_NONE;
}

PyObject* torchtap_count_inductor_run(PyObject* change) {
  count_inductor_run(static_cast<int>(PyLong_AsLong(change)));
  Py_RETURN_NONE;
}

PyObject* torchtap_operator_name(PyObject* op) {
  return to_python([&] {
    return py::str(c10::toString(operator_named(py::cast<std::string>(op)).operator_name()));
  });
}

// The number of the dispatch key with this name, or None.
PyObject* torchtap_dispatch_key(PyObject* name) {
  return to_python([&]() -> py::object {
    const auto wanted = py::cast<std::string>(name);
    for (int key = 1; key <= static_cast<int>(c10::DispatchKey::EndOfAliasKeys); ++key) {
      if (wanted == c10::toString(static_cast<c10::DispatchKey>(key))) return py::int_(key);
    }
    return py::none();
  });
}

PyObject* torchtap_names_only_composites(PyObject* pattern) {
  return to_python(
      [&] { return py::bool_(names_only_composites(py::cast<std::string>(pattern))); });
}

// (api, module, module_class, file, line, function, phase), or None outside a handler.
PyObject* torchtap_origin() {
  return to_python([]() -> py::object {
    const auto [origin, phase] = handled_call();
    if (origin == nullptr) return py::none();
    const OriginRecord& record = origin->record;
    const py::object line =
        record.source.file.key != 0 ? py::int_(record.source.line) : py::object(py::none());
    return py::make_tuple(text_or_none(record.api), text_or_none(record.module),
                          text_or_none(record.module_class), text_or_none(record.source.file), line,
                          text_or_none(record.source.function), phase_name(phase));
  });
}

// These two modes apply to all threads until the process exits.
PyObject* torchtap_start_upcast(PyObject* patterns) {
  return to_python(
      [&] { return start_for_process(std::make_shared<Upcast>(py::cast<Strings>(patterns))); });
}

PyObject* torchtap_start_check() {
  return to_python([] { return start_for_process(std::make_shared<ErrorLedger>()); });
}

// For each pattern, (calls that matched, calls that were widened).
PyObject* torchtap_upcast_counts(PyObject* mode) {
  return to_python([&] {
    py::list counts;
    for (const auto& count : mode_in<Upcast>(mode)->counts()) {
      counts.append(py::make_tuple(count.matched, count.widened));
    }
    return counts;
  });
}

// (checked, skipped, ops, modules, lines). Each of the last three is a ranked list of
// (name, calls, worst, mean, calls that lost finite values, operator of the worst call).
PyObject* torchtap_precision_report(PyObject* mode) {
  return to_python([&] {
    const ErrorLedger::Report report = mode_in<ErrorLedger>(mode)->report();
    const auto rows = [](const std::vector<ErrorLedger::Row>& ranking) {
      py::list list;
      for (const ErrorLedger::Row& row : ranking) {
        list.append(py::make_tuple(text_or_none(row.name, true), row.calls, row.worst, row.mean(),
                                   row.non_finite, row.worst_op));
      }
      return list;
    };
    return py::make_tuple(report.checked, report.skipped, rows(report.ops), rows(report.modules),
                          rows(report.lines));
  });
}

// As _core.format_table, for a Python in which the core cannot be imported. Cells are bytes.
PyObject* torchtap_format_table(PyObject* rows, PyObject* right_aligned) {
  return to_python([&] {
    const TableStyle style{.right_aligned = py::cast<std::vector<size_t>>(right_aligned)};
    py::list lines;
    for (const std::string& line : format_table(py::cast<std::vector<Strings>>(rows), style)) {
      lines.append(text_or_none(line, true));
    }
    return lines;
  });
}

}  // extern "C"
#pragma GCC visibility pop
