// Facts about the loaded torch, which Python passes to the adapter once.
#pragma once

#include "adapter/compat/cpython.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "format/context.h"

namespace torchtap::adapter {

// It does not change after configure(), so reading needs no GIL.
struct LoadedTorch {
  static LoadedTorch& get();

  // Takes the tuple that python/torchtap/_adapter/names.py builds. On failure it returns false with
  // a Python exception set.
  bool configure(PyObject* settings);

  // "torch.nn.functional.conv2d" for "aten::conv2d".
  Text api_of(const Text& op) const;

  std::string torch_folder;  // Both end with a slash.
  std::string torchtap_folder;
  std::vector<std::string> library_folders;  // Of the standard library, packages and their scripts.
  PyTypeObject* module_type = nullptr;
  PyTypeObject* sequential_type = nullptr;
  const PyCodeObject* module_call = nullptr;
  std::unordered_map<const void*, Text> functions;  // Public functions, by code object.
  std::unordered_map<uint64_t, Text> operators;     // By the key of their name.
};

// The bytes of a str, valid while it lives. Needs the GIL.
std::string_view bytes_of(PyObject* text);

// Sets what distributed_rank() gives, if there is a default group. Needs the GIL. Defined in
// process.cpp.
void learn_rank();

}  // namespace torchtap::adapter
