// collective-mismatch: ranks wait for each other in different collectives, or in vain.
//
//   if rank == 0: dist.all_reduce(loss)    # the others go on to their next collective
//
// Ranks of a healthy job are never at quite the same call. So an unpaired collective counts only if
// its calls cannot go together, if it has failed, if the missing rank has ended, or if the job has
// come to rest. The odd ranks are those whose route the fewest have taken. In a tie, they are those
// that are at a call which they have never made before.
#include <chrono>

#include "core/questions/check/rule.h"
#include "core/questions/check/rules/collective_matching.h"
#include "format/marks.h"

namespace torchtap::questions::check {
namespace {

// How long a running job must be silent, if all wait for each other, and if some rank does not.
constexpr uint64_t kDeadlockSilenceNs = 1'000'000'000;
constexpr uint64_t kStragglerSilenceNs = 5'000'000'000;
constexpr size_t kMaxListedWaits = 12;

// The first unpaired meeting of a channel at which some rank waits.
struct Blockage {
  const Channel* channel;
  uint64_t number;
  const Meeting* meeting;
  std::vector<int64_t> absent{};
};

class CollectiveMismatch final : public Rule {
 public:
  explicit CollectiveMismatch(CheckedRun& checked) : Rule(checked), matching_(checked.reader) {
    const auto now = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch());
    now_ns_ = static_cast<uint64_t>(std::max(now.count(), checked.reader.start_unix_ns())) -
              static_cast<uint64_t>(checked.reader.start_unix_ns());
    const ProcessId observer = ProcessId::current();
    for (const Mark& mark : read_marks(checked.path))
      running_ = running_ || mark.liveness(observer) == Liveness::kRunning;
  }

  void see(const CheckedCall& at) override {
    matching_.see(at);
    const std::optional<Collective>& collective = at.call().collective;
    if (collective && collective->state == Collective::State::kFailed)
      failed_in_collective_.insert(at.call().process_key());
  }

  void finish() override {
    if (matching_.gave_up())
      return verdict().doubt(
          {"some ranks are too many collectives ahead of others to pair them", "", true});
    find_blockages();
    if (blockages_.empty()) return;
    const Blockage& first = blockages_[0];
    if (is_hang()) {
      verdict().report(0, [&] { return explain(first); });
    } else if (!running_) {
      verdict().doubt({concat({"the trace ends while ", waiting_text(first),
                               ", so the job may have hung, or may only have been stopped"}),
                       "", true});
    }
  }

 private:
  bool waits(const Arrival& arrival) const {
    using enum Collective::State;
    const ProcessSummary& process = *matching_.ranks().at(arrival.rank).process;
    const bool went_on =
        process.info.key() != arrival.process || (process.closed && !process.exception);
    return arrival.state == kFailed || (arrival.state != kCompleted && !went_on);
  }

  void find_blockages() {
    for (const auto& [key, channel] : matching_.channels()) {
      const auto found = std::ranges::find_if(channel.open, [&](const auto& open) {
        return signatures_differ(open.second) ||
               std::ranges::any_of(open.second,
                                   [&](const Arrival& arrival) { return waits(arrival); });
      });
      if (found == channel.open.end()) continue;
      Blockage& blockage =
          blockages_.emplace_back(Blockage{&channel, found->first, &found->second});
      std::set<int64_t> present;
      for (const Arrival& arrival : found->second) {
        present.insert(arrival.rank);
        const Arrival*& earliest = stuck_[arrival.rank];
        if (earliest == nullptr || arrival.start_ns < earliest->start_ns) earliest = &arrival;
      }
      std::ranges::set_difference(channel.members, present, std::back_inserter(blockage.absent));
      for (const int64_t rank : blockage.absent) missed_.insert(rank);
    }
    std::erase_if(missed_, [&](int64_t rank) { return stuck_.contains(rank); });
    std::ranges::sort(blockages_, {}, [](const Blockage& blockage) {
      return std::tuple(!signatures_differ(*blockage.meeting),
                        SIZE_MAX - blockage.channel->members.size(),
                        blockage.meeting->front().start_ns);
    });
  }

  const JobRank* recorded(int64_t rank) const {
    const auto found = matching_.ranks().find(rank);
    return found != matching_.ranks().end() ? &found->second : nullptr;
  }

  bool has_finished(int64_t rank) const {
    const JobRank* known = recorded(rank);
    return known != nullptr && known->process->closed && !known->process->exception;
  }

  bool is_certain() const {
    return signatures_differ(*blockages_[0].meeting) ||
           std::ranges::any_of(
               stuck_,
               [](const auto& rank) { return rank.second->state == Collective::State::kFailed; }) ||
           std::ranges::any_of(missed_, [&](int64_t rank) {
             return recorded(rank) != nullptr && recorded(rank)->process->closed;
           });
  }

  bool is_hang() const {
    if (is_certain()) return true;
    uint64_t last_ns = 0;
    const auto include = [&](int64_t rank) {
      if (const JobRank* known = recorded(rank)) last_ns = std::max(last_ns, known->last_ns);
    };
    for (const auto& [rank, arrival] : stuck_) include(rank);
    for (const int64_t rank : missed_) include(rank);
    const uint64_t silence_ns = now_ns_ - std::min(now_ns_, last_ns);
    return is_deadlock() ? silence_ns >= kDeadlockSilenceNs
                         : running_ && silence_ns >= kStragglerSilenceNs;
  }

  bool is_deadlock() const { return missed_.empty() && stuck_.size() > 1; }

  // Of one arrival for each rank, those that have left the common route.
  std::vector<const Arrival*> odd_among(std::vector<const Arrival*> arrivals) {
    const auto rarity = [&](const Arrival* arrival) {
      return std::pair(matching_.followers(arrival->route), arrival->repetition != 0);
    };
    const auto rarest = rarity(std::ranges::min(arrivals, {}, rarity));
    std::erase_if(arrivals, [&](const Arrival* arrival) { return rarity(arrival) != rarest; });
    std::ranges::sort(arrivals, {}, &Arrival::rank);
    return arrivals;
  }

  // If the ranks that nobody finds in a collective are the odd ones, rather than those that wait.
  bool blames_missed_ranks(const Blockage& first) const {
    if (missed_.empty() || signatures_differ(*first.meeting)) return false;
    if (!std::ranges::all_of(missed_, [&](int64_t rank) { return has_finished(rank); }))
      return true;
    return first.channel->parting.empty() &&
           (missed_.size() < stuck_.size() ||
            (missed_.size() == stuck_.size() && first.meeting->front().repetition != 0));
  }

  Finding explain(const Blockage& first) {
    Finding finding{first.meeting->front().call};
    finding.urgency = Urgency::kHang;
    finding.certain = is_certain() || is_deadlock();
    finding.explains = failed_in_collective_;
    finding.message = concat({"In ", channel_text(first), ", ", waiting_text(first), "."});
    list_waits(finding);
    if (blames_missed_ranks(first)) {
      finding.ranks.assign(missed_.begin(), missed_.end());
      explain_missed(first, finding);
      return finding;
    }
    const Meeting& parting = first.channel->parting;
    std::vector<const Arrival*> arrivals =
        map_to_vector<const Arrival*>(parting, [](const Arrival& arrival) { return &arrival; });
    for (const auto& [rank, arrival] : stuck_) {
      if (parting.empty()) arrivals.push_back(arrival);
    }
    const std::vector<const Arrival*> odd = odd_among(arrivals);
    finding.call = odd[0]->call;
    finding.ranks = map_to_vector<int64_t>(odd, &Arrival::rank);
    const auto usual = std::ranges::find_if(arrivals, [&](const Arrival* arrival) {
      return !std::ranges::binary_search(finding.ranks, arrival->rank);
    });
    if (usual == arrivals.end() && missed_.empty()) {
      finding.message += " The trace cannot tell which rank is wrong.";
      return finding;
    }
    finding.message += concat({" The odd one out is ", ranks_text(finding.ranks), "."});
    if (usual != arrivals.end() &&
        matching_.followers((*usual)->route) == matching_.followers(odd[0]->route)) {
      finding.message += " The other side is as large, but repeats a call of its earlier steps.";
    }
    if (!parting.empty())
      finding.message +=
          " Since this call, its collectives have paired with the wrong ones of the other ranks.";
    if (usual != arrivals.end() && odd[0]->lines && (*usual)->lines) {
      add_departure(finding, odd[0]->rank, *odd[0]->lines, *(*usual)->lines);
    }
    return finding;
  }

  void explain_missed(const Blockage& first, Finding& finding) const {
    const int64_t rank = finding.ranks[0];
    const JobRank* known = recorded(rank);
    finding.message +=
        concat({" The odd one out is ", ranks_text(finding.ranks), ": ", ranks_text({rank}),
                known == nullptr            ? " has made no collective, or is not in the trace."
                : has_finished(rank)        ? " has finished without that call."
                : known->process->exception ? " has ended with an exception."
                : running_ ? " waits in no collective, and has stopped making calls. It may be "
                             "stuck elsewhere, or only slow."
                           : " has stopped without that call."});
    if (known == nullptr || !known->last_call) return;
    finding.related.push_back(
        {concat({"the last call of ", ranks_text({rank})}), *known->last_call});
    if (const auto& lines = first.meeting->front().lines)
      add_departure(finding, rank, known->lines, *lines);
  }

  // The start of the odd rank's last stretch of lines that a usual rank has not run.
  static void add_departure(Finding& finding, int64_t rank, const LinesRun& odd,
                            const LinesRun& usual) {
    auto start = odd.end();
    while (start != odd.begin() &&
           std::ranges::count(usual, std::prev(start)->first, &LinesRun::value_type::first) == 0)
      --start;
    if (start == odd.end()) return;
    finding.related.push_back(
        {concat({ranks_text({rank}), " left the others' path here"}), start->second});
  }

  // The ranks of a meeting, grouped by what they call and where.
  static std::vector<std::pair<const Arrival*, std::vector<int64_t>>> parties_of(
      const Meeting& meeting) {
    std::map<uint64_t, std::pair<const Arrival*, std::vector<int64_t>>> by_kind;
    for (const Arrival& arrival : meeting) {
      auto& [lowest, ranks] = by_kind[arrival.kind];
      if (lowest == nullptr || arrival.rank < lowest->rank) lowest = &arrival;
      ranks.push_back(arrival.rank);
    }
    std::vector<std::pair<const Arrival*, std::vector<int64_t>>> parties;
    for (auto& [kind, party] : by_kind)
      std::ranges::sort(parties.emplace_back(std::move(party)).second);
    std::ranges::sort(parties, {}, [](const auto& party) { return party.first->rank; });
    parties.resize(std::min(parties.size(), kMaxListedWaits));
    return parties;
  }

  static std::string channel_text(const Blockage& blockage) {
    const Channel& channel = *blockage.channel;
    return concat({channel.point_to_point ? "transfer " : "collective ",
                   with_commas(blockage.number), " of group ", shown_name(channel.group), " (",
                   ranks_text(channel.members), ")"});
  }

  static std::string waiting_text(const Blockage& blockage) {
    const auto parties = parties_of(*blockage.meeting);
    std::string text =
        join(map_to_vector(parties,
                           [](const auto& party) {
                             return concat({ranks_text(party.second),
                                            party.second.size() == 1 ? " waits in " : " wait in ",
                                            party.first->op});
                           }),
             " and ");
    if (parties.size() > 1 && parties[0].first->op == parties[1].first->op &&
        signatures_differ(*blockage.meeting)) {
      text += " with other sizes, dtypes or roots";
    }
    return blockage.absent.empty() ? text
                                   : concat({text, ", without ", ranks_text(blockage.absent)});
  }

  void list_waits(Finding& finding) const {
    for (const Blockage& blockage : blockages_) {
      for (const auto& [arrival, ranks] : parties_of(*blockage.meeting)) {
        if (finding.related.size() == kMaxListedWaits) {
          finding.message += concat({" Ranks wait in ", counted(blockages_.size(), "group"),
                                     ", and only the first are listed."});
          return;
        }
        finding.related.push_back(
            {concat({ranks_text(ranks), ranks.size() == 1 ? " waits" : " wait", " here, in ",
                     channel_text(blockage)}),
             arrival->call});
      }
    }
  }

  CollectiveMatching matching_;
  uint64_t now_ns_ = 0;  // When the check began, on the trace's clock.
  bool running_ = false;
  std::set<uint64_t> failed_in_collective_;
  std::vector<Blockage> blockages_;          // The most telling first.
  std::map<int64_t, const Arrival*> stuck_;  // Where each rank first came to a blockage.
  std::set<int64_t> missed_;                 // The ranks that are waited for, and do not wait.
};

}  // namespace

const RuleInfo kCollectiveMismatch{
    "collective-mismatch", make_rule<CollectiveMismatch>, kRecordedGradients, false,
    "Have every rank of a group make the same collectives, in the same order and with the same "
    "sizes. Look for a branch on the rank or on the data, and for ranks with fewer batches."};

}  // namespace torchtap::questions::check
