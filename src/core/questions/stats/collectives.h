// Totals of the collectives of each operator and process group.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "core/reader/call.h"

namespace torchtap::questions {

struct CollectiveTotals {
  std::string op;
  std::string group;
  std::vector<int64_t> ranks;
  uint64_t calls = 0;  // Of all ranks together.
  uint64_t completed = 0;
  uint64_t failed = 0;
  uint64_t pending = 0;
  uint64_t completion_ns = 0;  // From the start of each completed one to its completion.
};

class CollectiveTable {
 public:
  // Takes calls of level `op`.
  void add(const Call& call);

  // Sorted by time until completion, the most first.
  std::vector<CollectiveTotals> take_rows();

 private:
  // By operator, the group's name and its key.
  std::map<std::tuple<std::string, std::string, uint64_t>, CollectiveTotals> rows_;
  size_t ranks_listed_ = 0;
};

}  // namespace torchtap::questions
