#include "format/tensor_names.h"

#include <atomic>

#include "base/zero_pages.h"

namespace torchtap::format {
namespace {

NameRecord& name_slot(NameId id) {
  static const ZeroPages<NameRecord, kMaxProcessNames> records;
  return records[id];
}

}  // namespace

NameId add_name(const NameRecord& record) {
  static constinit std::atomic<uint64_t> next = 1;
  const uint64_t id = next++;
  if (id >= kMaxProcessNames) return 0;
  name_slot(id) = record;
  return id;
}

const NameRecord& name_record(NameId id) { return name_slot(id); }

}  // namespace torchtap::format
