// LEB128 integers, with zigzag for signed ones.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/error.h"

namespace torchtap::base {

inline constexpr size_t kMaxVarintBytes = 10;

constexpr uint64_t zigzag(uint64_t value) { return (value << 1) ^ (0 - (value >> 63)); }
constexpr uint64_t unzigzag(uint64_t value) { return (value >> 1) ^ (0 - (value & 1)); }

constexpr size_t varint_bytes(uint64_t value) {
  return (static_cast<size_t>(std::bit_width(value | 1)) + 6) / 7;
}

inline uint8_t* put_varint(uint8_t* out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<uint8_t>(value | 0x80);
  *out++ = static_cast<uint8_t>(value);
  return out;
}

// Reads varints from untrusted bytes.
class ByteReader {
 public:
  ByteReader() = default;
  explicit ByteReader(std::span<const uint8_t> bytes)
      : next_(bytes.data()), end_(bytes.data() + bytes.size()) {}

  size_t remaining() const { return static_cast<size_t>(end_ - next_); }

  const uint8_t* position() const { return next_; }

  // Most numbers take one byte, and that case is kept small enough to inline.
  uint64_t varint() { return next_ != end_ && *next_ < 0x80 ? *next_++ : long_varint(); }

  template <typename T>
  T fixed() {
    if (remaining() < sizeof(T)) throw Damage("a number runs past its record");
    T value{};
    std::memcpy(&value, next_, sizeof value);
    next_ += sizeof value;
    return value;
  }

 private:
  [[gnu::noinline]] uint64_t long_varint() {
    if (remaining() >= 2 && next_[1] < 0x80) {
      next_ += 2;
      return (next_[-2] & uint64_t{0x7f}) | uint64_t{next_[-1]} << 7;
    }
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && next_ != end_; shift += 7) {
      const uint8_t byte = *next_++;
      value |= static_cast<uint64_t>(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw Damage("a number runs past its record");
  }

  const uint8_t* next_ = nullptr;
  const uint8_t* end_ = nullptr;
};

}  // namespace torchtap::base
