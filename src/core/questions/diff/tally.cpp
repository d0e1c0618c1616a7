#include "core/questions/diff/tally.h"

#include <algorithm>

#include "base/text/strings.h"

namespace torchtap::questions {
namespace {

constexpr size_t kMaxListed = 100;
// Unless an output agrees, at least one in this many calls of the shorter run must be in both.
constexpr uint64_t kLeastShare = 4;

template <typename Index, typename Group>
void add_to_group(Index& index, const typename Index::key_type& key, std::vector<Group>& groups,
                  const Group& added) {
  if (const auto known = index.find(key); known != index.end()) {
    groups[known->second].count += added.count;
  } else if (groups.size() < kMaxListed) {
    index[key] = groups.size();
    groups.push_back(added);
  }
}

}  // namespace

void DiffTally::agree(const ThreadSurvey& thread) {
  found_.matched += thread.judged_calls;
  found_.outputs += thread.judged_outputs;
}

void DiffTally::pair(const DiffCall& a, const DiffCall& b, bool differs) {
  found_.outputs += b.is_programs_output() ? 1 : 0;
  if (b.event) return;
  ++found_.matched;
  found_.differing += differs ? 1 : 0;
  const auto module = modules_.find(b.module);
  if (!found_.values || module == modules_.end()) return;
  ModuleGrowth& row = module->second;
  ++row.calls;
  const double distance =
      a.keys[DiffCall::kExact] != b.keys[DiffCall::kExact] ? comparer_.distance(a, b) : 0;
  if ((differs || distance > 0) && row.differing == 0 && row.largest == 0) order_.push_back(&row);
  row.differing += differs ? 1 : 0;
  if (row.first == 0) row.first = distance;
  row.largest = std::max(row.largest, distance);
}

void DiffTally::extra(const ExtraCalls& calls, uint64_t key, bool listed) {
  found_.extra_calls[calls.first.run] += calls.count;
  if (listed) add_to_group(extras_, {calls.first.run, key}, found_.extras, calls);
}

void DiffTally::see_results(size_t run, uint64_t site, uint64_t results) {
  int64_t& surplus = surplus_[mix(site, results)];
  const int64_t change = run == 1 ? 1 : -1;
  if (std::exchange(surplus, surplus + change) * change >= 0) return;
  for (const size_t side : {0, 1}) {
    const auto group = extras_.find({side, site});
    if (group != extras_.end() && found_.extras[group->second].count != 0)
      --found_.extras[group->second].count;
  }
}

void DiffTally::rewrite(const Rewrite& rewrite, uint64_t key) {
  add_to_group(rewrites_, key, found_.rewrites, rewrite);
}

void DiffTally::check_enough() const {
  constexpr std::string_view kOrMatch =
      ", or for two implementations of one model use --match values";
  if (found_.matched == 0) {
    if (found_.filtered) cannot_tell("no selected call is made by both; select more calls");
    cannot_tell(
        concat({"no call is made by both; check that these are the right traces", kOrMatch}));
  }
  const uint64_t shorter = found_.matched + std::ranges::min(found_.extra_calls);
  if (found_.outputs == 0 && !updated_parameters_ && found_.matched * kLeastShare < shorter) {
    cannot_tell(
        concat({"they have only ", counted(found_.matched, "call"), " in common, out of ",
                with_commas(shorter),
                " or more, and no output; read out or save the results in both runs", kOrMatch}));
  }
}

void DiffTally::finish() {
  std::erase_if(found_.extras, [](const ExtraCalls& calls) { return calls.count == 0; });
  if (found_.difference || !comparer_.exact()) {
    for (const ModuleGrowth* row : order_) found_.growth.push_back(*row);
  }
  if (!found_.difference) return check_enough();
  const auto is_later = [this](const auto& group) {
    return group.time_ns > found_.difference->time_ns;
  };
  std::erase_if(found_.extras, is_later);
  std::erase_if(found_.rewrites, is_later);
}

}  // namespace torchtap::questions
