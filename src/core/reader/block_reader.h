#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/layers.h"

namespace torchtap::reader {

// Reads the blocks of a segment file, which may still be growing. It holds no descriptor between
// reads, as a trace can have more streams than a process may have open files.
class BlockReader {
 public:
  // Throws TraceError for a newer format version, and Damage for a file that is not a segment.
  BlockReader(std::string path, size_t read_ahead_bytes);

  // The records of the next block, valid until the next call; nothing after the last block. Throws
  // Damage if the block is cut or fails its checksum.
  std::optional<std::span<const uint8_t>> next();

  // Whether the blocks ended at one that its writer had not finished, rather than with the file.
  bool ended_open() const { return ended_open_; }
  size_t block_offset() const { return block_offset_; }

 private:
  std::optional<std::span<const uint8_t>> read_block();
  std::span<const uint8_t> read(size_t offset, size_t size);

  std::string path_;
  size_t read_ahead_bytes_;
  std::vector<uint8_t> buffer_;
  size_t buffer_offset_ = 0;
  size_t block_offset_ = 0;
  size_t records_end_;
  bool ended_open_ = false;
};

}  // namespace torchtap::reader
