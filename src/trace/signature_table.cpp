#include "trace/signature_table.h"

#include <utility>

namespace torchtap {

SignatureTable::SignatureTable() : slots_(256) {}

uint32_t SignatureTable::insert(Words words, uint64_t hash) {
  if (2 * size() >= slots_.size()) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.length != 0) place(slot);
    }
  }
  const auto start = static_cast<uint32_t>(words_.size());
  words_.append(words);
  place({static_cast<uint32_t>(hash), size_, start, static_cast<uint32_t>(words.size())});
  return size_++;
}

void SignatureTable::place(const Slot& slot) {
  const size_t mask = slots_.size() - 1;
  size_t index = slot.hash & mask;
  while (slots_[index].length != 0) index = (index + 1) & mask;
  slots_[index] = slot;
}

void SignatureTable::clear() {
  std::ranges::fill(slots_, Slot{});
  words_.clear();
  size_ = 0;
}

}  // namespace torchtap
