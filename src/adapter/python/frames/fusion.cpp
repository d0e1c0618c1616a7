#include "adapter/python/frames/fusion.h"

#include <span>
#include <string>
#include <unordered_map>
#include <utility>

#include "adapter/python/frames/loaded_torch.h"
#include "adapter/python/frames/user_code.h"
#include "adapter/python/frames/weak_ref.h"
#include "format/format.h"

namespace torchtap::adapter {
namespace fusion {
namespace {

std::span<PyObject* const> items(PyObject* tuple) {
  return {&PyTuple_GET_ITEM(tuple, 0), static_cast<size_t>(PyTuple_GET_SIZE(tuple))};
}

uint32_t number_in(PyObject* number) { return static_cast<uint32_t>(PyLong_AsLong(number)); }

// The wrapper that torch.compile puts around a module is left out.
Text joined(std::string_view outer, std::string_view inner) {
  std::string path;
  const std::string whole = std::string(outer) + "." + std::string(inner);
  for (size_t start = 0, end = 0; start < whole.size(); start = end + 1) {
    end = std::min(whole.find('.', start), whole.size());
    const std::string_view step = std::string_view(whole).substr(start, end - start);
    if (!step.empty() && step != "_orig_mod") path.append(path.empty() ? "" : ".").append(step);
  }
  return Text::intern(path);
}

// `fields` is a FusedOp of fused_ops.py. What is compiled has the frames below the call's own.
FusedOpRecord read_op(std::span<PyObject* const> fields, const OriginRecord& origin) {
  FusedOpRecord op{Text::intern(bytes_of(fields[0])), {}, origin.source, origin.user,
                   number_in(fields[4])};
  const auto frames = items(fields[1]);
  for (size_t index = frames.size(); index-- > 0;) {
    const auto frame = items(frames[index]);
    op.source = {Text::intern(bytes_of(frame[0])), number_in(frame[1]), {}};
    if (package_start_in(op.source.file.view) == 0) op.user = op.source;
  }
  if (origin.module.key != 0) {
    op.module = joined(origin.module.view, fields[2] != Py_None ? bytes_of(fields[2]) : "");
  } else if (fields[3] != Py_None) {
    op.module = joined("", bytes_of(fields[3]));
  }
  return op;
}

}  // namespace
}  // namespace fusion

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
