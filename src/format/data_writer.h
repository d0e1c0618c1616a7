// Writes the blobs of `run --replayable`, equal ones once.
//
// A large blob gets a file that is named after its contents, so the ranks of a job share their
// weights, and a program shares its batches with its workers. Small ones would make too many files,
// and are appended to one file for each process.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>

#include "base/recent_map.h"
#include "format/budget.h"
#include "format/format.h"
#include "format/stored_data.h"

namespace torchtap::format {

// One for each process of a recording, shared by its threads.
class DataWriter {
 public:
  DataWriter(const std::string& directory, const ProcessInfo& process, uint64_t max_bytes);

  // If the bytes cannot be stored, the blob is marked as dropped, with one warning in all.
  Blob put(std::span<const uint8_t> bytes);

 private:
  void write_shared(const Blob& blob, std::span<const uint8_t> bytes);
  uint64_t write_packed(std::span<const uint8_t> bytes);
  void make_room(uint64_t bytes);

  const std::string directory_;
  const std::string prefix_;
  const bool has_budget_;

  std::mutex mutex_;
  Budget budget_;
  RecentMap<Blob> written_{size_t{1} << 16};  // By a hash of the contents.
  uint64_t packed_bytes_ = 0;
  uint64_t room_bytes_ = 0;  // Granted by make_room(), and not yet used.
  bool warned_ = false;
};

}  // namespace torchtap::format
