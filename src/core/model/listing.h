#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/autograd_links.h"
#include "core/model/cost.h"
#include "core/model/filter.h"
#include "core/model/named_memory.h"
#include "core/model/numbering.h"
#include "core/reader/progress.h"
#include "core/reader/reader.h"
#include "core/reader/signature_cache.h"

namespace torchtap::model {

// Which calls to list. Filters change neither a call's index nor a tensor's number.
struct Selection {
  Level level = Level::kOp;
  std::vector<std::string> patterns;  // Of operators: see op_matches(). Empty for all.
  uint64_t start = 0;
  uint64_t stop = std::numeric_limits<uint64_t>::max();
  uint64_t limit = std::numeric_limits<uint64_t>::max();  // Of entries. The rest is still read.
  OriginFilter origin;
  // Also list the calls that torch.compile makes while compiling. Like the level, and unlike a
  // filter, this changes indices and numbers.
  bool compiling = false;
  // Also list events. An event has the index of the next call, and uses up no tensor number.
  bool events = false;
  bool only_events = false;  // With `events`: list no call.
  // Globs for names of tensors. A call must touch one: see NamedMemory::is_touched_by().
  std::vector<std::string> tensors;

  // Whether a filter other than the range of indices is set.
  bool has_filter() const {
    return !patterns.empty() || !tensors.empty() || origin != OriginFilter();
  }
  bool has_range() const { return start != 0 || stop != std::numeric_limits<uint64_t>::max(); }
};

// The error for a trace without kRecordedProgram. `facts` are those that were asked for.
std::string lacks_program_facts(std::string_view facts);

// The calls of one level, in the order in which they ended: producers come before consumers. At
// level `all` each outermost call comes as a tree instead, with a call before those it made.
class Listing {
 public:
  // Throws TraceError if the selection needs names or events, and the trace has none.
  Listing(const std::string& path, Selection selection);
  Listing(const std::vector<std::string>& paths, Selection selection);

  // Reads at most `budget` calls and subtracts them from it, so that a caller stays responsive.
  // Null if none of them is listed, or if done(). The entry is valid until the next call.
  const Entry* next(size_t& budget);
  bool done() const { return done_; }

  // Calls `visit` with each entry until it returns false.
  template <typename Visit>
  void visit(Progress& progress, const Visit& visit) {
    while (!done_) {
      size_t budget = 1;
      progress.tick(reader_);
      if (const Entry* entry = next(budget); entry != nullptr && !visit(*entry)) return;
    }
  }

  // Lists these calls or events too, whatever their level.
  void add_calls(const std::set<CallKey>& keys) {
    added_ = &keys;
    reader_.include_events();
  }

  // Sets each entry's `cost`.
  void measure_costs() { costs_.emplace(selection_.level); }

  // The names of the calls read so far, whatever the filters. Ask before the first entry.
  NamedMemory& follow_names() { return names_ ? *names_ : names_.emplace(); }

  // Calls `see` with each call of any level as it ends, before its entry is listed.
  void watch(std::function<void(const Call&)> see) { watcher_ = std::move(see); }

  // Calls `see` with all that a MemoryLedger takes. read_rest() goes on after the listing is done.
  void watch_memory(std::function<void(const Call&)> see) {
    memory_watcher_ = std::move(see);
    if (memory_watcher_) reader_.include_memory();
  }
  void read_rest(Progress& progress) {
    while (read() != nullptr) progress.tick(reader_);
  }

  // Calls `see` with each entry that the filters reject.
  void watch_rejected(std::function<void(const Entry&)> see) { on_rejected_ = std::move(see); }

  // Whether a call of any level passes the filters, apart from the range of indices.
  bool matches(const Call& call);

  Level level() const { return selection_.level; }
  const Reader& reader() const { return reader_; }

 private:
  const Call* read();
  const Call* next_in_flow_order();
  const Call* next_in_tree_order();
  void release_tree(std::vector<Call>& tree);

  Reader reader_;
  Selection selection_;
  Numbering numbering_;
  SignatureCache<bool> matches_;
  SignatureCache<bool> origin_matches_;
  std::optional<CostMeter> costs_;
  std::optional<NamedMemory> names_;
  std::optional<NamedMemory> selected_tensors_;
  std::function<void(const Call&)> watcher_;
  std::function<void(const Call&)> memory_watcher_;
  std::function<void(const Entry&)> on_rejected_;
  bool done_ = false;
  const std::set<CallKey>* added_ = nullptr;
  AutogradLinks autograd_;

  // For each stream, nested calls that are held back until the outer call ends.
  std::map<uint64_t, std::vector<Call>> waiting_;
  std::vector<Call> ready_;
  size_t next_ready_ = 0;
};

// The number of calls at level `op`. Nothing else is worked out, so this is the fastest pass.
uint64_t count_calls(Reader& reader, Progress& progress);

// The index at which the last `count` entries of `selection` start.
uint64_t start_of_tail(const std::vector<std::string>& paths, const Selection& selection,
                       size_t count, Progress& progress);

}  // namespace torchtap::model
