// Everything that the adapter uses from CPython's internals, with the differences between versions.
// position_of() identifies a frame's code and current instruction, and offset_of() gives the
// instruction's offset in bytes.
#pragma once

#include <Python.h>
#include <frameobject.h>

#if PY_VERSION_HEX < 0x030A0000 || PY_VERSION_HEX >= 0x030F0000 || defined(Py_GIL_DISABLED)
#error "torchtap supports CPython 3.10 to 3.14, with the GIL"
#endif
#if PY_VERSION_HEX >= 0x030B0000
#define Py_BUILD_CORE  // NOLINT(readability-identifier-naming)
#if PY_VERSION_HEX < 0x030E0000
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe.h>
#endif
#undef Py_BUILD_CORE
#endif

#include <cstdint>
#include <memory>

#include "base/layers.h"

namespace torchtap::adapter {

#if PY_VERSION_HEX < 0x030B0000

using RawFrame = PyFrameObject;
inline RawFrame* top_of(PyThreadState* thread) { return thread->frame; }
inline RawFrame* caller_of(const RawFrame* frame) { return frame->f_back; }
inline PyCodeObject* code_of(const RawFrame* frame) { return frame->f_code; }
inline uint64_t position_of(const RawFrame* frame) {
  return reinterpret_cast<uintptr_t>(frame->f_code) + (static_cast<uint64_t>(frame->f_lasti) << 47);
}
inline bool is_running(RawFrame* frame) { return frame->f_lasti >= 0; }
inline int offset_of(RawFrame* frame) { return 2 * frame->f_lasti; }
inline PyObject* local_names(PyCodeObject* code) { return code->co_varnames; }
inline PyObject* local_of(const RawFrame* frame, int index) { return frame->f_localsplus[index]; }

#else

using RawFrame = _PyInterpreterFrame;
#if PY_VERSION_HEX < 0x030E0000
inline PyObject* object_in(PyObject* slot) { return slot; }
#else
// From 3.14 a frame's slots hold tagged pointers. An empty slot gives null.
inline PyObject* object_in(_PyStackRef slot) { return PyStackRef_AsPyObjectBorrow(slot); }
#endif
#if PY_VERSION_HEX < 0x030D0000
inline RawFrame* top_of(PyThreadState* thread) { return thread->cframe->current_frame; }
inline PyCodeObject* code_of(const RawFrame* frame) { return frame->f_code; }
inline uint64_t position_of(const RawFrame* frame) {
  return reinterpret_cast<uintptr_t>(frame->prev_instr);
}
#else
inline RawFrame* top_of(PyThreadState* thread) { return thread->current_frame; }
// Python's None for the frames that mark an entry from C.
inline PyCodeObject* code_of(const RawFrame* frame) {
  return reinterpret_cast<PyCodeObject*>(object_in(frame->f_executable));
}
inline uint64_t position_of(const RawFrame* frame) {
  return reinterpret_cast<uintptr_t>(frame->instr_ptr);
}
#endif
inline RawFrame* caller_of(const RawFrame* frame) { return frame->previous; }
inline bool is_running(RawFrame* frame) { return !_PyFrame_IsIncomplete(frame); }
inline int offset_of(RawFrame* frame) { return 2 * _PyInterpreterFrame_LASTI(frame); }
inline PyObject* local_names(PyCodeObject* code) { return code->co_localsplusnames; }
inline PyObject* local_of(const RawFrame* frame, int index) {
  return object_in(frame->localsplus[index]);
}

#endif

// `frame` or its nearest caller that is running Python code, or null.
inline RawFrame* running_frame(RawFrame* frame) {
  while (frame != nullptr && !is_running(frame)) frame = caller_of(frame);
  return frame;
}

struct ReleaseObject {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using OwnedObject = std::unique_ptr<PyObject, ReleaseObject>;

inline bool is_finalizing() {
#if PY_VERSION_HEX < 0x030D0000
  return _Py_IsFinalizing() != 0;
#else
  return Py_IsFinalizing() != 0;
#endif
}

inline PyObject* globals_of(const RawFrame* frame) { return frame->f_globals; }

// Whether a tool such as Dynamo has replaced the interpreter's frame evaluation function.
inline bool has_frame_evaluator() {
  return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) !=
         &_PyEval_EvalFrameDefault;
}

// The frame's code must have a parameter with this index. The result may be null.
inline PyObject* argument_of(const RawFrame* frame, int index) {
  PyObject* value = local_of(frame, index);
  return value != nullptr && PyCell_Check(value) ? PyCell_GET(value) : value;
}

// The attribute of an object's class, or null. It runs no Python code, and returns no new
// reference.
inline PyObject* class_attribute(PyObject* object, PyObject* name) {
  return _PyType_Lookup(Py_TYPE(object), name);
}

// Needs no GIL. Returns Python's None once the target has been freed.
inline PyObject* target_of(PyObject* weak_ref) {
  return __atomic_load_n(&reinterpret_cast<PyWeakReference*>(weak_ref)->wr_object,
                         __ATOMIC_RELAXED);
}

// Holds the GIL, keeps the garbage collector from running the program's finalizers, and restores
// any pending Python exception at the end.
class QuietGil {
 public:
  QuietGil() : state_(PyGILState_Ensure()), collecting_(PyGC_Disable() != 0) {
    PyErr_Fetch(&type_, &value_, &traceback_);
  }
  QuietGil(const QuietGil&) = delete;
  QuietGil& operator=(const QuietGil&) = delete;
  ~QuietGil() {
    PyErr_Restore(type_, value_, traceback_);
    if (collecting_) PyGC_Enable();
    PyGILState_Release(state_);
  }

 private:
  PyGILState_STATE state_;
  bool collecting_;
  PyObject* type_ = nullptr;
  PyObject* value_ = nullptr;
  PyObject* traceback_ = nullptr;
};

}  // namespace torchtap::adapter
