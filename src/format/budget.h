// `run --max-size`: all the writers of a trace, in any process, share one budget of disk space.
//
// A ledger file, changed under the trace's LockFile, holds the space taken. A writer that needs
// more than is left deletes the oldest segments that no one is writing, and adds their calls to the
// ledger. A segment is being written if it is the last of a stream whose writer, by its mark, may
// still run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "base/layers.h"

namespace torchtap::format {

struct Ledger {
  uint64_t used_bytes = 0;  // At least what the segments take.
  uint64_t writers = 0;     // At least the streams that are open.
  uint64_t dropped_segments = 0;
  uint64_t dropped_calls = 0;

  // All zeros if the trace has none.
  static Ledger read(const std::string& directory);
};

class Budget {
 public:
  Budget(std::string directory, uint64_t max_bytes)
      : directory_(std::move(directory)), max_bytes_(max_bytes), share_bytes_(share_among(0)) {}

  // Makes room for `bytes` more. Throws if open segments alone fill the budget.
  void claim(size_t bytes);

  // How large a segment should grow, so that those of all writers leave room for older ones.
  size_t share_bytes() const { return share_bytes_; }

 private:
  size_t share_among(uint64_t writers) const;
  void make_room(Ledger& ledger, size_t bytes) const;

  std::string directory_;
  uint64_t max_bytes_;
  size_t share_bytes_;
  bool counted_ = false;
};

}  // namespace torchtap::format
