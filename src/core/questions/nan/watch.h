// `run --stop-on-nan`: judges the recorder's alarms while the trace is being written.
//
// A deliberate infinity can raise a false alarm at every step. So the search keeps its state, and
// each check reads only from the segments in which the check before it stopped.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "core/questions/nan/search.h"

namespace torchtap::questions {

class NanWatch {
 public:
  explicit NanWatch(std::string path) : path_(std::move(path)) {}

  // Whether the calls so far have ruined a loss or a weight.
  bool must_stop();

 private:
  // The last call of a stream that the search has read.
  struct Bookmark {
    uint64_t segment = 0;
    uint64_t end_ns = 0;  // On its process's clock.
  };

  std::string path_;
  std::unique_ptr<NanSearch> search_;
  std::unordered_map<uint64_t, Bookmark> bookmarks_;
};

}  // namespace torchtap::questions
