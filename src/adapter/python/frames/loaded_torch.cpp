#include "adapter/python/frames/loaded_torch.h"

#include "format/format.h"

namespace torchtap::adapter {

LoadedTorch& LoadedTorch::get() {
  static auto* names = new LoadedTorch();
  return *names;
}

bool LoadedTorch::configure(PyObject* settings) {
  PyObject* torch = nullptr;
  PyObject* torchtap = nullptr;
  PyObject* libraries = nullptr;
  PyObject* by_code = nullptr;
  PyObject* by_operator = nullptr;
  if (PyArg_ParseTuple(settings, "UUO!O!O!O!O!O!", &torch, &torchtap, &PyTuple_Type, &libraries,
                       &PyType_Type, &module_type, &PyType_Type, &sequential_type, &PyCode_Type,
                       &module_call, &PyDict_Type, &by_code, &PyDict_Type, &by_operator) == 0) {
    return false;
  }
  Py_INCREF(settings);  // Never released, so that the stored addresses are not reused.
  torch_folder = bytes_of(torch);
  torchtap_folder = bytes_of(torchtap);
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(libraries); ++index) {
    library_folders.emplace_back(bytes_of(PyTuple_GET_ITEM(libraries, index)));
  }
  PyObject* key = nullptr;
  PyObject* name = nullptr;
  for (Py_ssize_t next = 0; PyDict_Next(by_code, &next, &key, &name) != 0;) {
    functions[key] = Text::intern(bytes_of(name));
  }
  for (Py_ssize_t next = 0; PyDict_Next(by_operator, &next, &key, &name) != 0;) {
    operators[Text::of(bytes_of(key)).key] = Text::intern(bytes_of(name));
  }
  return true;
}

Text LoadedTorch::api_of(const Text& op) const {
  if (const auto found = operators.find(op.key); found != operators.end()) return found->second;
  const size_t colons = op.view.find("::");
  if (colons == std::string_view::npos || std::ranges::count(kEventNames, op.view) != 0) return {};
  return Text::intern("torch.ops." + std::string(op.view).replace(colons, 2, "."));
}

std::string_view bytes_of(PyObject* text) {
  Py_ssize_t size = 0;
  if (const char* bytes = PyUnicode_AsUTF8AndSize(text, &size)) {
    return {bytes, static_cast<size_t>(size)};
  }
  // The text is a path that is not UTF-8, or is not a str.
  PyErr_Clear();
  PyObject* encoded = PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape");
  if (encoded == nullptr) {
    PyErr_Clear();
    return "?";
  }
  const std::string_view kept =
      Text::intern({PyBytes_AS_STRING(encoded), static_cast<size_t>(PyBytes_GET_SIZE(encoded))})
          .view;
  Py_DECREF(encoded);
  return kept;
}

}  // namespace torchtap::adapter
