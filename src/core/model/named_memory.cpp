#include "core/model/named_memory.h"

#include <iterator>

namespace torchtap::model {
namespace {

uint64_t first_byte(const Call& call, const Value& type, const TensorRef& tensor) {
  return call.header().element_bytes(type.tensor().dtype) * static_cast<uint64_t>(tensor.offset);
}

}  // namespace

void NamedMemory::see(const Call& call) {
  if (call.input_names.empty() && call.output_names.empty()) return;
  for_each_name(call, [&](const Value& type, const TensorRef& tensor, const TensorName* name,
                          size_t /*index*/, bool /*is_result*/) {
    if (name == nullptr || (wanted_ && !wanted_(*name))) return;
    const auto [found, added] =
        storages_[storage_key(call, tensor)].try_emplace(first_byte(call, type, tensor));
    Part& part = found->second;
    if (added) storages_.count_growth();
    // A module's tensors get new names once a model that holds the module is called.
    const bool renamed = added || part.name->model != name->model || part.name->name != name->name;
    if (renamed) part.name = std::make_shared<const TensorName>(*name);
    if (renamed || part.tensor != tensor.id) part.region = memory_of(call, type, tensor).region;
    part.tensor = tensor.id;
  });
}

SharedName NamedMemory::holder_of(const Call& call, const Value& type, const TensorRef& tensor) {
  const Parts* parts = storages_.empty() ? nullptr : storages_.find(storage_key(call, tensor));
  if (parts == nullptr) return nullptr;
  const auto after = parts->upper_bound(first_byte(call, type, tensor));
  if (after == parts->begin()) return nullptr;
  const Part& part = std::prev(after)->second;
  const Region region = memory_of(call, type, tensor).region;
  return !region.empty() && part.region.covers(region) ? part.name : nullptr;
}

bool NamedMemory::overlaps(const Call& call, const Value& type, const TensorRef& tensor) {
  const Parts* parts = storages_.empty() ? nullptr : storages_.find(storage_key(call, tensor));
  if (parts == nullptr) return false;
  const Region region = memory_of(call, type, tensor).region;
  const auto after = parts->upper_bound(first_byte(call, type, tensor));
  return (after != parts->end() && after->second.region.overlaps(region)) ||
         (after != parts->begin() && std::prev(after)->second.region.overlaps(region));
}

bool NamedMemory::is_touched_by(const Call& call) {
  bool touched = false;
  for_each_name(call, [&](const Value& type, const TensorRef& tensor, const TensorName* name,
                          size_t /*index*/, bool /*is_result*/) {
    if (touched) return;
    touched = name != nullptr ? !wanted_ || wanted_(*name) : overlaps(call, type, tensor);
  });
  return touched;
}

NamedEntry::NamedEntry(const Entry& from, NamedMemory& memory) : KeptEntry(from) {
  for_each_name(call, [&](const Value& type, const TensorRef& tensor, const TensorName* name,
                          size_t index, bool is_result) {
    if (name != nullptr) return;
    if (SharedName holder = memory.holder_of(call, type, tensor)) {
      views[(is_result ? entry.outputs : entry.inputs)[index]] = std::move(holder);
    }
  });
}

}  // namespace torchtap::model
