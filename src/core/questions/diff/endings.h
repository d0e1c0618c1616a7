// Whether extra calls give the two runs different last results, although no pair differs.
//
// Most extra calls only look at values that both runs go on to use. A *fork* is a result of a pair
// that only extra calls use: one run scales it once more, say, or each finishes it in its own way.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "base/recent_map.h"
#include "core/questions/diff/comparer.h"
#include "core/questions/diff/suspects.h"

namespace torchtap::questions {

struct Fork {
  // The extra calls of one run that follow from it.
  struct Branch {
    Moment first;
    bool copies = true;  // All of them so far. `first` is then the last.
    uint64_t last_move = 0;
    std::vector<DiffTensor> results;  // Of the last.
    bool read_out = false;
  };

  std::array<uint64_t, 2> storages{};
  DiffTensor value;
  uint64_t move = 0;
  bool returned = false;  // Both runs' models have returned it.
  bool joined = false;    // A pair of calls uses it, or something computed from it.
  std::array<std::optional<Branch>, 2> branches;
};

class Endings {
 public:
  explicit Endings(const Comparer& comparer) : comparer_(comparer) {}

  void see_pair(const DiffCall& a, const DiffCall& b, uint64_t move);
  // `forks` are those behind the call's inputs. Returns the one behind its results, or null.
  std::shared_ptr<Fork> see_extra(size_t run, const DiffCall& call, const Moment& now,
                                  std::vector<std::shared_ptr<Fork>> forks);

  // `alike` says that the last extra calls have left the same parameters. `died` is the run that an
  // exception has ended, if it has ended only one.
  std::optional<Finding> finish(bool alike, std::optional<size_t> died) const;

 private:
  static constexpr size_t kFreshResults = 16;

  struct Fresh {
    std::array<uint64_t, 2> storages{};  // 0 once a pair has read it.
    DiffTensor value;
    uint64_t move = 0;
    bool returned = false;
  };

  std::shared_ptr<Fork> fork_at(size_t run, const DiffTensor& input);
  std::optional<Finding> finish(const Fork& fork) const;

  const Comparer& comparer_;
  std::array<Fresh, kFreshResults> fresh_;  // The latest results of pairs.
  size_t next_fresh_ = 0;
  std::vector<std::shared_ptr<Fork>> forks_;
  size_t forks_after_pruning_ = 0;
  std::array<RecentMap<std::shared_ptr<Fork>>, 2> by_storage_{
      RecentMap<std::shared_ptr<Fork>>(4096), RecentMap<std::shared_ptr<Fork>>(4096)};
  uint64_t last_pair_ = 0;
  std::array<std::optional<Moment>, 2> trailing_;  // The first extra call since that pair.
  std::array<std::vector<DiffTensor>, 2> last_results_;
};

}  // namespace torchtap::questions
