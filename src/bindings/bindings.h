#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "core/reader/progress.h"

namespace torchtap::bindings {

void bind_errors();
void bind_reading(nanobind::module_& module);
void bind_questions(nanobind::module_& module);
void bind_replay(nanobind::module_& module);
void bind_report(nanobind::module_& module);
void bind_export(nanobind::module_& module);
void bind_creation(nanobind::module_& module);
void bind_logging(nanobind::module_& module);

// Lets Ctrl-C through, and calls `callback` with the share that is done, unless it is None.
Progress progress_to(const nanobind::object& callback);

// Paths and patterns are passed as bytes, since they need not be UTF-8.
inline std::string to_string(const nanobind::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// Bytes that are not UTF-8 become U+FFFD.
inline nanobind::str to_str(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it.
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal<nanobind::str>(result);
}

}  // namespace torchtap::bindings
