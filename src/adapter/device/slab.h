// The host's memory that a device writes summaries to, and reads long lists of jobs from. No tensor
// lives in it, and it is reused rather than freed, since freeing pinned memory waits for the
// device.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "base/layers.h"

namespace torchtap::adapter {

class Slab {
 public:
  explicit Slab(std::function<std::byte*(size_t)> allocate) : allocate_(std::move(allocate)) {}

  // Keep the result until the device is done with it, and no longer than the Slab. The bytes are
  // aligned for a word.
  std::shared_ptr<std::byte> take(size_t bytes) {
    bytes = (bytes + 7) / 8 * 8;
    const std::scoped_lock lock(mutex_);
    if (bytes > left_) open_page(std::bit_ceil(std::max(bytes, kPageBytes)));
    left_ -= bytes;
    return {page_, page_.get() + left_};
  }

 private:
  static constexpr size_t kPageBytes = size_t{256} << 10;

  void open_page(size_t bytes) {
    const auto spare = spare_.extract(bytes);
    page_.reset(spare ? spare.mapped() : allocate_(bytes), [this, bytes](std::byte* page) {
      const std::scoped_lock lock(mutex_);
      spare_.emplace(bytes, page);
    });
    left_ = bytes;
  }

  std::function<std::byte*(size_t)> allocate_;
  std::recursive_mutex mutex_;  // Opening a page can release the one before.
  std::multimap<size_t, std::byte*> spare_;
  std::shared_ptr<std::byte> page_;
  size_t left_ = 0;
};

}  // namespace torchtap::adapter
