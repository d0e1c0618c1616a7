#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/paged_table.h"
#include "core/model/cost_meter.h"
#include "core/model/filter.h"
#include "core/model/numbering.h"
#include "core/model/op_pattern.h"
#include "core/reader/progress.h"
#include "core/reader/reader.h"
#include "core/reader/signature_cache.h"

namespace torchtap::model {

// Filters choose among the entries of a level. They change no index and no tensor's number.
struct Selection {
  Level level = Level::kOp;
  std::vector<OpPattern> patterns;  // Any of them; all calls if there are none.
  uint64_t start = 0;
  uint64_t stop = std::numeric_limits<uint64_t>::max();
  uint64_t limit = std::numeric_limits<uint64_t>::max();  // Of entries. It still reads to the end.
  OriginFilter origin;
  // Also list the calls that torch.compile makes while compiling. Like the level, this does count.
  bool compiling = false;
};

// The calls of one level, in the order in which they ended: producers come before consumers. At
// level `all` each outermost call comes as a tree instead, with a call before those it made.
class Listing {
 public:
  Listing(const std::string& path, Selection selection);
  Listing(const std::vector<std::string>& paths, Selection selection);

  // Looks at no more than `budget` calls and takes them off it, so that a caller stays responsive.
  // Null if it found no entry among them, or if done(). The entry is valid until the next call.
  const Entry* next(size_t& budget);
  bool done() const { return done_; }

  // Hands each entry to `visit` while that returns true.
  template <typename Visit>
  void visit(Progress& progress, const Visit& visit) {
    while (!done_) {
      size_t budget = 1;
      progress.tick(reader_);
      if (const Entry* entry = next(budget); entry != nullptr && !visit(*entry)) return;
    }
  }

  // Gives these calls too, whatever their level.
  void add_calls(const std::set<CallKey>& keys) { added_ = &keys; }

  // Gives each entry its cost.
  void measure_costs() { costs_.emplace(selection_.level); }

  // Shows `see` each call of any level as it ends, before any entry for it.
  void watch(std::function<void(const Call&)> see) { watcher_ = std::move(see); }

  Level level() const { return selection_.level; }
  const Reader& reader() const { return reader_; }

 private:
  // The call that built an autograd node.
  struct Builder {
    uint64_t node = 0;
    uint64_t id = 0;
    std::optional<uint64_t> index;
  };

  const Call* read();
  Builder& builder_of(const Call& call, uint64_t node);
  void link(Entry& entry, bool listed);
  const Call* next_in_flow_order();
  const Call* next_in_tree_order();
  void release_tree(std::vector<Call>& tree);
  bool matches(const Call& call);

  Reader reader_;
  Selection selection_;
  Numbering numbering_;
  SignatureCache<bool> matches_;
  SignatureCache<bool> origin_matches_;
  std::optional<CostMeter> costs_;
  std::function<void(const Call&)> watcher_;
  bool done_ = false;
  const std::set<CallKey>* added_ = nullptr;
  PagedTable<Builder, 16 * kCacheSlots> builders_;

  // For each stream, the calls that wait for a call around them to end.
  std::map<uint64_t, std::vector<Call>> waiting_;
  std::vector<Call> ready_;
  size_t next_ready_ = 0;
};

// The calls with these keys, numbered as at level `op`.
std::map<CallKey, KeptEntry> fetch_calls(const std::string& path, const std::set<CallKey>& keys,
                                         Progress& progress);

// The index from which `selection` gives its last `count` entries.
uint64_t start_of_tail(const std::vector<std::string>& paths, const Selection& selection,
                       size_t count, Progress& progress);

}  // namespace torchtap::model
