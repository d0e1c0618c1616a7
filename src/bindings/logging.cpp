// torchtap.log(): decodes the recorder's records as they are made, and prints them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "bindings/bindings.h"
#include "core/model/numbering.h"
#include "core/output/text.h"
#include "core/reader/decoder.h"
#include "format/live.h"

namespace nb = nanobind;

namespace torchtap::bindings {
namespace {

class Log {
 public:
  // A `file` of None stands for whatever sys.stdout is at the time.
  Log(nb::object file, Level level) : file_(std::move(file)), level_(level) {
    all().push_back(this);
  }
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() { std::erase(all(), this); }

  uintptr_t consumer() const { return reinterpret_cast<uintptr_t>(&consumer_); }

  // Prints what is left. Returns why printing stopped, if it did.
  std::optional<std::string> finish() {
    print();
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 private:
  // Guarded by the GIL. Never destroyed, as a log may outlive static objects.
  static std::vector<Log*>& all() {
    static auto* logs = new std::vector<Log*>();
    return *logs;
  }

  static void feed(void* context, uint64_t stream, const uint8_t* records, size_t size) noexcept {
    Log& log = *static_cast<Log*>(context);
    const std::scoped_lock lock(log.mutex_);
    if (log.failure_) return;
    try {
      Decoder& decoder = log.decoders_.try_emplace(stream, log.next_id_, 0).first->second;
      ByteReader reader({records, size});
      while (const Call* call = decoder.next(reader)) {
        if (!call->at(log.level_) || call->compiling()) continue;
        append_text(log.pending_, log.numbering_.enter(*call), {});
        log.has_pending_ = true;
      }
    } catch (const std::exception& error) {
      log.failure_ = error.what();
    }
  }

  // A native thread does not print, since the holder of the GIL may be waiting for it. The next
  // Python thread that makes a call prints its lines.
  static void flush() {
    if (Py_IsInitialized() == 0 || PyGILState_GetThisThreadState() == nullptr) return;
    const nb::gil_scoped_acquire gil;
    const nb::error_scope pending_exception;
    // Printing runs Python, which may begin or end logs.
    for (size_t index = 0; index < all().size(); ++index) {  // NOLINT(modernize-loop-convert)
      Log* log = all()[index];
      const nb::object keep_alive = nb::find(log);
      if (keep_alive.is_valid()) log->print();
    }
  }

  void print() {
    if (!has_pending_.exchange(false)) return;
    std::string text;
    {
      const std::scoped_lock lock(mutex_);
      text.swap(pending_);
    }
    try {
      const nb::object file = file_.is_none() ? nb::module_::import_("sys").attr("stdout") : file_;
      file.attr("write")(to_str(text));
    } catch (const nb::python_error& error) {
      if (error.matches(PyExc_KeyboardInterrupt)) {
        // The interrupt is meant for the program, but this callback cannot throw: raise it again.
        PyErr_SetInterrupt();
        return;
      }
      const std::string reason = nb::repr(error.value()).c_str();
      const std::scoped_lock lock(mutex_);
      failure_ = reason;
    }
  }

  LiveConsumer consumer_{this, &feed, &flush};
  nb::object file_;
  Level level_;
  std::atomic<bool> has_pending_ = false;

  std::mutex mutex_;  // Guards the rest. No one who holds it waits for the GIL.
  std::map<uint64_t, Decoder> decoders_;
  uint64_t next_id_ = 0;
  Numbering numbering_;
  std::string pending_;
  std::optional<std::string> failure_;
};

}  // namespace

void bind_logging(nb::module_& module) {
  nb::class_<Log>(module, "Log")
      .def(nb::init<nb::object, Level>(), nb::arg("file").none(), nb::arg("level"))
      .def("consumer", &Log::consumer)
      .def("finish", &Log::finish);
}

}  // namespace torchtap::bindings
