// `run --max-size`: all the writers of a trace, in any process, share one budget of disk space.
//
// A *ledger* file, changed under the trace's LockFile, counts the space in use. A writer that needs
// more than is left deletes the oldest segments that are not being written, and counts their calls
// in the ledger as dropped. A segment counts as being written if it is the last of its stream and
// the stream's writer may still be running: see marks.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "base/layers.h"

namespace torchtap::format {

struct Ledger {
  uint64_t used_bytes = 0;  // An upper bound on the size of the segments and data files.
  uint64_t writers = 0;     // An upper bound on the number of open streams.
  uint64_t dropped_segments = 0;
  uint64_t dropped_calls = 0;

  // All zeros if the trace has no ledger.
  static Ledger read(const std::string& directory);
};

class Budget {
 public:
  Budget(std::string directory, uint64_t max_bytes)
      : directory_(std::move(directory)), max_bytes_(max_bytes), share_bytes_(share_among(0)) {}

  // Makes room for `bytes` more. Throws if open segments alone fill the budget.
  void claim(size_t bytes);

  // For the stored data of --replayable, which deletes nothing and leaves a quarter to the calls.
  bool claim_for_data(size_t bytes);

  // The size at which a segment should end, so that the open segments leave room for older ones.
  size_t share_bytes() const { return share_bytes_; }

 private:
  template <typename Change>
  bool change_ledger(const Change& change);
  size_t share_among(uint64_t writers) const;
  void make_room(Ledger& ledger, size_t bytes) const;

  std::string directory_;
  uint64_t max_bytes_;
  size_t share_bytes_;
  bool counted_ = false;
};

}  // namespace torchtap::format
