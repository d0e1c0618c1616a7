#include "base/crc32c.h"

#include <array>
#include <cstring>

namespace torchtap::base {
namespace {

constexpr auto kCrcTable = [] {
  constexpr uint32_t kCastagnoli = 0x82f63b78;
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? kCastagnoli : 0);
    table[byte] = crc;
  }
  return table;
}();

#ifdef __x86_64__
[[gnu::target("sse4.2")]] uint32_t crc32c_sse42(uint32_t crc, std::span<const uint8_t> bytes) {
  crc = ~crc;
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    crc = static_cast<uint32_t>(__builtin_ia32_crc32di(crc, word));
  }
  if (bytes.size() >= 4) {
    uint32_t half = 0;
    std::memcpy(&half, bytes.data(), sizeof half);
    crc = __builtin_ia32_crc32si(crc, half);
    bytes = bytes.subspan(4);
  }
  for (const uint8_t byte : bytes) crc = __builtin_ia32_crc32qi(crc, byte);
  return ~crc;
}
#endif

}  // namespace

uint32_t crc32c_portable(uint32_t crc, std::span<const uint8_t> bytes) {
  crc = ~crc;
  for (const uint8_t byte : bytes) crc = (crc >> 8) ^ kCrcTable[(crc ^ byte) & 0xff];
  return ~crc;
}

uint32_t crc32c(uint32_t crc, std::span<const uint8_t> bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) return crc32c_sse42(crc, bytes);
#endif
  return crc32c_portable(crc, bytes);
}

}  // namespace torchtap::base
