#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/layers.h"

namespace torchtap::base {

// A table of fixed size whose pages are allocated on first use, so a short trace needs few.
template <typename T, size_t kSlots>
class PagedTable {
 public:
  // Indices wrap around.
  T& operator[](uint64_t index) {
    std::unique_ptr<Page>& page = pages_[index % kSlots / kPageSlots];
    if (!page) [[unlikely]] {
      page = std::make_unique<Page>();
    }
    return (*page)[index % kPageSlots];
  }

 private:
  static constexpr size_t kPageSlots = std::min<size_t>(kSlots, 256);
  static_assert(kSlots % kPageSlots == 0);
  using Page = std::array<T, kPageSlots>;

  std::vector<std::unique_ptr<Page>> pages_ =
      std::vector<std::unique_ptr<Page>>(kSlots / kPageSlots);
};

}  // namespace torchtap::base
