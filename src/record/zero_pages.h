#pragma once

#include <array>
#include <cstddef>

namespace torchtap {

// A table of atomics that all start as zero. It has no constructor, so that as a static it costs
// the compiler nothing, and the program only the pages that are touched.
template <typename T, size_t kSize>
class ZeroPages {
 public:
  T& operator[](size_t index) { return reinterpret_cast<T*>(bytes_.data())[index % kSize]; }

 private:
  alignas(64) std::array<std::byte, sizeof(T) * kSize> bytes_;
};

}  // namespace torchtap
