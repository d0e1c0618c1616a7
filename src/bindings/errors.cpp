#include "base/error.h"
#include "bindings/bindings.h"

namespace nb = nanobind;

namespace torchtap::bindings {

void bind_errors() {
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const TraceError& error) {
      const char* name = error.kind() == TraceError::Kind::kNotFound ? "TraceNotFoundError"
                         : error.kind() == TraceError::Kind::kExists ? "TraceExistsError"
                                                                     : "TraceError";
      const nb::object type = nb::module_::import_("torchtap._errors").attr(name);
      PyErr_SetObject(type.ptr(), to_str(error.what()).ptr());
    }
  });
}

}  // namespace torchtap::bindings
