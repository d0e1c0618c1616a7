// Pairs up the collectives of a job's ranks, and keeps those that do not pair.
//
// A *channel* is a process group, or the sends from one rank to another with one tag. Its members
// must make the same calls on it in the same order, so the n-th calls of all members are one
// *meeting*. A meeting is dropped once everyone has come to it and nothing is amiss. Memory thus
// grows only with how far some ranks are ahead of others.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/recent_map.h"
#include "core/questions/check/checked_call.h"
#include "core/reader/reader.h"

namespace torchtap::questions::check {

// The lines that a rank has run since its last collective, each with its first call.
using LinesRun = std::vector<std::pair<uint64_t, CallKey>>;

struct Arrival {
  int64_t rank = 0;
  uint64_t process = 0;
  CallKey call;
  std::string op;
  uint64_t start_ns = 0;
  Collective::State state{};
  uint64_t signature = 0;   // What must be the same on all ranks.
  uint64_t kind = 0;        // The signature, with the operator, its line and the group's size.
  uint64_t repetition = 0;  // How many calls of this kind the rank has made before.
  uint64_t route = 0;       // The last two, and the same of the rank's collective before.
  std::shared_ptr<const LinesRun> lines;
};

using Meeting = std::vector<Arrival>;

bool signatures_differ(const Meeting& meeting);

struct Channel {
  std::string group;
  std::vector<int64_t> members;  // In ascending order. A receive from any rank has only its own.
  size_t recorded_members = 0;
  bool point_to_point = false;
  std::map<uint64_t, Meeting> open;  // By their number, from 1.
  uint64_t first_number = 0;         // Earlier meetings are not in the trace for some rank.
  bool has_agreed = false;
  // The first of the latest meetings that the ranks have all come to from different places. An
  // extra collective can pair with the wrong one, and only the last of the run then has no partner.
  Meeting parting;
};

struct JobRank {
  const ProcessSummary* process = nullptr;  // The latest with this rank.
  std::optional<CallKey> last_call;
  uint64_t last_ns = 0;
  LinesRun lines;
};

class CollectiveMatching {
 public:
  explicit CollectiveMatching(const Reader& reader);

  void see(const CheckedCall& at);

  bool gave_up() const { return gave_up_; }
  const std::map<uint64_t, Channel>& channels() const { return channels_; }
  const std::map<int64_t, JobRank>& ranks() const { return ranks_; }
  // How many ranks have taken that route.
  uint64_t followers(uint64_t route) { return followers_[route]; }

 private:
  struct Membership {
    uint64_t process = 0;
    uint64_t generation = 0;  // A restarted job, or a new init_process_group(), reuses the names.
    uint64_t sequence = 0;
    uint64_t collectives = 0;
  };
  struct Habits {
    const ProcessSummary* process = nullptr;
    std::unordered_map<uint64_t, uint64_t> repetitions;  // By kind.
    std::unordered_map<uint64_t, uint64_t> line_epochs;
    uint64_t epoch = 1;
    uint64_t last_line = 0;
    uint64_t last_place = 0;
  };

  void arrive(const CheckedCall& at, const Collective& collective, JobRank& rank, Habits& habits);
  std::pair<Channel*, uint64_t> meeting_of(const CheckedCall& at, const Collective& collective);
  void close_if_complete(Channel& channel, uint64_t number);

  bool trimmed_;
  std::map<int64_t, JobRank> ranks_;
  std::unordered_map<uint64_t, Habits> habits_;  // By process.
  std::unordered_map<uint64_t, Membership> memberships_;
  std::unordered_map<uint64_t, uint64_t>
      transfers_;  // For each end of a channel between two ranks.
  std::map<uint64_t, Channel> channels_;
  RecentMap<uint64_t> followers_{size_t{1} << 18};
  size_t arrivals_ = 0;  // In open meetings.
  bool gave_up_ = false;
};

}  // namespace torchtap::questions::check
