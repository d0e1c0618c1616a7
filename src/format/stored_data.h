// What `run --replayable` adds to a trace: the bytes that a replay cannot recompute, and the notes
// that say where they belong. docs/format.md has the layout.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/words.h"
#include "format/geometry.h"
#include "format/values.h"

namespace torchtap::format {

// Kernels can round differently at another alignment, so a replay keeps addresses modulo this.
inline constexpr uint64_t kKeptAlignment = 64;

// Some bytes in a data file of the trace.
struct Blob {
  enum class Place : uint8_t {
    kNone,     // There are no bytes to store.
    kPacked,   // In the process's own file. `address` is their offset.
    kShared,   // In a file of their own, which all processes share. `address` is their hash.
    kDropped,  // They did not fit the budget or the disk.
  };

  Place place = Place::kNone;
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint32_t crc = 0;

  // `prefix` is the process's: see process_prefix().
  std::string path(const std::string& prefix) const;
};

// The contents of a part of a storage. With no contents, it only declares the storage.
struct StoredPiece {
  uint64_t storage = 0;
  uint64_t storage_bytes = 0;
  DeviceCode device;
  uint64_t misalignment = 0;  // The storage's address modulo kKeptAlignment.
  // The blob holds the elements of this geometry, in row-major order.
  uint64_t item_bytes = 1;
  uint64_t begin = 0;
  std::vector<int64_t> sizes{0};
  std::vector<int64_t> strides{1};
  Blob blob;
  Footprint footprint;  // Of the geometry. Not in the note.

  Geometry geometry() const { return {item_bytes, begin, sizes, strides}; }

  std::vector<Word> note() const;
  // Throws Damage unless the piece lies within its storage and has the size of its blob.
  static StoredPiece parse(Words note);
};

// How a replay treats a call.
struct ReplayNote {
  bool from_store = false;  // It cannot be run again, so what it returned and wrote is stored.
  uint64_t generator = 0;   // The number of the generator that it drew from, or 0.
  // The generator's state before the call. Without it, the last draw left the generator that way.
  Blob random_state;

  bool empty() const { return !from_store && generator == 0; }
  std::vector<Word> note() const;
  static ReplayNote parse(Words note);
};

// Whether arguments or results are all numbers, strings, generators and dense strided tensors, so
// that their record says all there is to know about them.
bool are_plain_values(Words values);

}  // namespace torchtap::format
