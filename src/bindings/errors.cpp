#include "base/error.h"
#include "bindings/bindings.h"

namespace nb = nanobind;

namespace torchtap::bindings {
namespace {

const char* class_of(TraceError::Kind kind) {
  switch (kind) {
    case TraceError::Kind::kNotFound:
      return "TraceNotFoundError";
    case TraceError::Kind::kExists:
      return "TraceExistsError";
    case TraceError::Kind::kCannotTell:
      return "CannotTellError";
    case TraceError::Kind::kInvalid:
      break;
  }
  return "TraceError";
}

}  // namespace

void bind_errors() {
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const TraceError& error) {
      const nb::object type = nb::module_::import_("torchtap._errors").attr(class_of(error.kind()));
      PyErr_SetObject(type.ptr(), to_str(error.what()).ptr());
    }
  });
}

}  // namespace torchtap::bindings
