#include "core/reader/block_reader.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/file_descriptor.h"
#include "format/format.h"

namespace torchtap::reader {

BlockReader::BlockReader(std::string path, size_t read_ahead_bytes)
    : path_(std::move(path)),
      read_ahead_bytes_(read_ahead_bytes),
      records_end_(kSegmentHeaderBytes) {
  const auto header = read(0, kSegmentHeaderBytes);
  if (header.size() < kSegmentHeaderBytes) throw Damage("it is cut short");
  if (std::memcmp(header.data(), kSegmentMagic.data(), kSegmentMagic.size()) != 0) {
    throw Damage("it does not start like a segment");
  }
  uint64_t version = 0;
  std::memcpy(&version, header.data() + kSegmentMagic.size(), sizeof version);
  if (version == 0) throw Damage("it has no format version");
  // The manifest has named a version that is known, and no checksum covers this word.
  if (version > kFormatVersion) {
    throw Damage("it has format version " + std::to_string(version) +
                 ", unlike its trace; if a newer torchtap wrote it, upgrade torchtap");
  }
  CallCount count{};
  std::memcpy(&count, header.data() + kCallCountOffset, sizeof count);
  if (count.calls != count.copy) throw Damage("its header is altered");
}

std::optional<std::span<const uint8_t>> BlockReader::next() {
  if (ended_open_) return std::nullopt;
  try {
    return read_block();
  } catch (const Damage&) {
    // The buffer may have been copied while the writer was changing the block.
    buffer_.clear();
    return read_block();
  }
}

std::optional<std::span<const uint8_t>> BlockReader::read_block() {
  block_offset_ = align_block(records_end_);
  const size_t padding = block_offset_ - records_end_;
  const auto head = read(records_end_, padding + sizeof(Commit));
  if (head.empty()) return std::nullopt;
  if (head.size() < padding + sizeof(Commit)) throw Damage("it is cut short");
  if (std::ranges::any_of(head.first(padding), [](uint8_t byte) { return byte != 0; })) {
    throw Damage("the padding after a block is not zero");
  }
  Commit commit{};
  std::memcpy(&commit, head.data() + padding, sizeof commit);
  if (commit.length > kMaxBlockBytes) throw Damage("a block is longer than the format allows");

  const auto records = read(block_offset_ + sizeof(Commit), commit.length);
  if (records.size() < commit.length) throw Damage("it is cut short");
  if (crc32c(0, records) != commit.crc) throw Damage("a block fails its checksum");
  records_end_ = block_offset_ + sizeof(Commit) + commit.length;
  ended_open_ = commit.sealed == 0;
  return records;
}

// Returns less than `size` only at the end of the file, and never allocates more than is there.
std::span<const uint8_t> BlockReader::read(size_t offset, size_t size) {
  if (offset < buffer_offset_ || offset + size > buffer_offset_ + buffer_.size()) {
    try {
      const FileDescriptor file(path_, O_RDONLY);
      struct stat status{};
      if (::fstat(file.get(), &status) != 0) FileDescriptor::fail(errno);
      if (!S_ISREG(status.st_mode)) throw Damage("it is not a regular file");
      const size_t available = std::max(static_cast<size_t>(status.st_size), offset) - offset;
      buffer_offset_ = offset;
      buffer_.resize(std::min(std::max(size, read_ahead_bytes_), available));
      buffer_.resize(file.read_at(offset, buffer_));
    } catch (const std::system_error& error) {
      throw Damage("it cannot be read: " + error.code().message());
    }
  }
  const auto rest = std::span<const uint8_t>(buffer_).subspan(offset - buffer_offset_);
  return rest.first(std::min(size, rest.size()));
}

}  // namespace torchtap::reader
