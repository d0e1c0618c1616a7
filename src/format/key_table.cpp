#include "format/key_table.h"

#include <algorithm>
#include <utility>

namespace torchtap::format {

uint32_t KeyTable::add(uint64_t key) {
  if (size_t{2} * size_ >= slots_.size()) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(4 * slots_.size()))) {
      if (slot.number != 0) slots_[index_of(slot.key)] = slot;
    }
  }
  slots_[index_of(key)] = {key, ++size_};
  return size_;
}

void KeyTable::clear() {
  std::ranges::fill(slots_, Slot{});
  size_ = 0;
}

}  // namespace torchtap::format
