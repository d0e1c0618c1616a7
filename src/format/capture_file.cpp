#include "format/capture_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "base/crc32c.h"
#include "base/file_descriptor.h"

namespace torchtap::format {
namespace {

constexpr size_t kCapturePieceBytes = size_t{1} << 20;

struct CaptureHeader {
  std::array<char, 8> magic{'T', 'T', 'A', 'P', 'C', 'A', 'P', '\n'};
  uint32_t name_crc = 0;
  uint32_t bytes_crc = 0;
};

}  // namespace

void write_capture_file(const std::string& path, std::span<const std::span<const uint8_t>> parts) {
  const FileDescriptor file(path, O_WRONLY | O_CREAT | O_EXCL);
  const std::string name = path.substr(path.rfind('/') + 1);
  CaptureHeader header;
  header.name_crc = crc32c(0, {reinterpret_cast<const uint8_t*>(name.data()), name.size()});
  size_t offset = kCaptureHeaderBytes;
  // Another thread may be changing a tensor, so the checksum is of a copy, which is then written.
  std::vector<uint8_t> piece;
  for (std::span<const uint8_t> part : parts) {
    for (; !part.empty(); part = part.subspan(piece.size())) {
      piece.assign(part.data(), part.data() + std::min(part.size(), kCapturePieceBytes));
      header.bytes_crc = crc32c(header.bytes_crc, piece);
      file.write_at(offset, piece);
      offset += piece.size();
    }
  }
  file.write_at(0, std::bit_cast<std::array<uint8_t, kCaptureHeaderBytes>>(header));
}

}  // namespace torchtap::format
