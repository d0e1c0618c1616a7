#include "adapter/python/frames/fusion.h"

#include <span>
#include <string>
#include <unordered_map>
#include <utility>

#include "adapter/python/frames/loaded_torch.h"
#include "adapter/python/frames/module_fields.h"
#include "adapter/python/frames/user_code.h"
#include "adapter/python/frames/weak_ref.h"
#include "format/format.h"

namespace torchtap::adapter {
namespace fusion {
namespace {

constexpr std::string_view kWrapped = "_orig_mod";

std::span<PyObject* const> items(PyObject* tuple) {
  return {&PyTuple_GET_ITEM(tuple, 0), static_cast<size_t>(PyTuple_GET_SIZE(tuple))};
}

uint32_t number_in(PyObject* number) { return static_cast<uint32_t>(PyLong_AsLong(number)); }

// The modules that calls have come from, by the hash of their origins' root class and path.
std::unordered_map<uint64_t, WeakRef>& called_modules() {
  static auto* const modules = new std::unordered_map<uint64_t, WeakRef>();
  return *modules;
}

uint64_t key_of_module(const OriginRecord& origin) {
  return mix(origin.root_class.key, origin.module.key);
}

// It looks through the wrapper that torch.compile puts around a module.
PyObject* child_of(PyObject* module, std::string_view name) {
  PyObject* found = nullptr;
  any_child(module, [&](PyObject* key, PyObject* child) {
    if (bytes_of(key) == name) found = child;
    if (bytes_of(key) == kWrapped && name != kWrapped) found = child_of(child, name);
    return found != nullptr;
  });
  return found;
}

std::string_view first_step(std::string_view path) { return path.substr(0, path.find('.')); }
std::string_view later_steps(std::string_view path) {
  return path.substr(std::min(path.size(), first_step(path).size() + 1));
}

bool leads_to(PyObject* module, std::string_view path, std::string_view class_name) {
  for (; module != nullptr && !path.empty(); path = later_steps(path)) {
    module = child_of(module, first_step(path));
  }
  if (module == nullptr) return false;
  PyObject* wrapped = child_of(module, kWrapped);
  return class_name_of(wrapped != nullptr ? wrapped : module) == class_name;
}

// Dynamo names a module by how the code reached it, as in "args.0.layers.1", and several modules
// can share that code. So the path is the longest end of that name which leads from the module
// being called to one of the right class.
// Returns the path and the class.
std::pair<Text, Text> module_of(std::span<PyObject* const> around, const OriginRecord& origin) {
  if (origin.module.key == 0) {
    // A function is compiled, and the outermost module that it calls counts as the model.
    if (around.empty()) return {};
    const std::string_view model = bytes_of(items(around.back())[0]);
    const bool within = bytes_of(items(around.front())[0]).starts_with(std::string(model) + ".");
    const auto fields = items(within ? around.front() : around.back());
    return {Text::intern(within ? bytes_of(fields[0]).substr(model.size() + 1) : ""),
            Text::intern(bytes_of(fields[1]))};
  }
  std::string path;
  const auto append = [&path](std::string_view steps) {
    for (; !steps.empty(); steps = later_steps(steps)) {
      if (first_step(steps) != kWrapped) path.append(path.empty() ? "" : ".") += first_step(steps);
    }
  };
  append(origin.module.view);
  const auto called = called_modules().find(key_of_module(origin));
  if (called == called_modules().end() || called->second.get() == nullptr)
    return {Text::intern(path), origin.module_class};
  for (PyObject* candidate : around) {
    const auto fields = items(candidate);
    for (std::string_view steps = bytes_of(fields[0]); !steps.empty(); steps = later_steps(steps)) {
      if (!leads_to(called->second.get(), steps, bytes_of(fields[1]))) continue;
      append(steps);
      return {Text::intern(path), Text::intern(bytes_of(fields[1]))};
    }
  }
  return {Text::intern(path), origin.module_class};
}

// `fields` is a FusedOp of fused_ops.py. What is compiled has the frames below the call's own.
FusedOpRecord read_op(std::span<PyObject* const> fields, const OriginRecord& origin) {
  const auto [module, module_class] = module_of(items(fields[2]), origin);
  FusedOpRecord op{Text::intern(bytes_of(fields[0])),
                   module,
                   module_class,
                   origin.source,
                   origin.user,
                   number_in(fields[3])};
  if (fields[1] == Py_None) {
    op.source = op.user = {};
    return op;
  }
  const auto frames = items(fields[1]);
  for (size_t index = frames.size(); index-- > 0;) {
    const auto frame = items(frames[index]);
    op.source = {Text::intern(bytes_of(frame[0])), number_in(frame[1]), {}};
    if (package_start_in(op.source.file.view) == 0) op.user = op.source;
  }
  return op;
}

}  // namespace
}  // namespace fusion

void note_called_module(PyObject* module, const OriginRecord& origin) {
  WeakRef& known = fusion::called_modules()[fusion::key_of_module(origin)];
  if (known.get() != module) known = WeakRef(module);
}

PyObject* fusion_at(RawFrame* frame) {
  static PyObject* const name = PyUnicode_InternFromString("torchtap_fusions");
  PyObject* table = PyDict_GetItem(globals_of(frame), name);
  if (table == nullptr) return nullptr;
  const OwnedObject line(PyLong_FromLong(PyCode_Addr2Line(code_of(frame), offset_of(frame))));
  return line ? PyDict_GetItem(table, line.get()) : nullptr;
}

const FusionRecord* read_fusion(PyObject* entry, const OriginRecord& origin) {
  using namespace fusion;
  FusionRecord record;
  size_t words = 0;
  for (PyObject* op : items(items(entry)[0])) record.ops.push_back(read_op(items(op), origin));
  for (PyObject* write : items(items(entry)[1])) {
    const auto fields = items(write);
    FusedWrite& added = record.writes.emplace_back(FusedWrite{number_in(fields[0]), {}, {}});
    for (PyObject* read : items(fields[1])) added.reads.push_back(number_in(read));
    for (PyObject* op : items(fields[2])) added.ops.push_back(number_in(op));
    words += 3 + added.reads.size() + added.ops.size();
  }
  if (words > kMaxFusionWords || record.ops.size() > kMaxFusedOps) record.writes.clear();
  record.ops.resize(std::min(record.ops.size(), kMaxFusedOps));
  record.compute_key();
  static auto* const all = new std::unordered_map<uint64_t, FusionRecord>();
  return &all->try_emplace(record.key, std::move(record)).first->second;
}

}  // namespace torchtap::adapter
