#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "analysis/numbering.h"
#include "analysis/op_pattern.h"
#include "analysis/signature_cache.h"
#include "trace/reader.h"

namespace torchtap {

// Filters choose among the entries of a level. They change no index and no tensor's number.
struct Selection {
  Level level = Level::kOp;
  std::vector<OpPattern> patterns;  // Any of them; all calls if there are none.
  uint64_t start = 0;
  uint64_t stop = std::numeric_limits<uint64_t>::max();
};

// The calls of one level, in the order in which they ended: producers come before consumers. At
// level `all` each outermost call comes as a tree instead, with a call before those it made.
class Listing {
 public:
  Listing(const std::string& path, Selection selection);

  // Looks at no more than `budget` calls and takes them off it, so that a caller stays responsive.
  // Null if it found no entry among them, or if done(). The entry is valid until the next call.
  const Entry* next(size_t& budget);
  bool done() const { return done_; }

  const Reader& reader() const { return reader_; }

 private:
  const Call* next_in_tree_order();
  void release_tree(std::vector<Call>& tree);
  bool matches(const Call& call);

  Reader reader_;
  Selection selection_;
  Numbering numbering_;
  SignatureCache<bool> matches_;
  bool done_ = false;

  // For each thread, the calls that wait for their outermost call to end.
  std::map<std::tuple<uint64_t, int64_t, uint64_t>, std::vector<Call>> trees_;
  std::vector<Call> ready_;
  size_t next_ready_ = 0;
};

}  // namespace torchtap
