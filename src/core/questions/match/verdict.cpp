#include "core/questions/match/verdict.h"

#include <algorithm>
#include <map>
#include <set>

namespace torchtap::questions::match {
namespace {

constexpr int64_t kShortestComparableRow = 4;

class Judge {
 public:
  Judge(const std::array<MatchedRun, 2>& runs, const Matching& matching, Verdict& verdict)
      : runs_(runs),
        matching_(matching),
        states_(verdict.states),
        finder_(runs, matching, verdict.states) {
    for (const size_t side : {kA, kB}) {
      for (ValueId id = 0; id < values(side).size(); ++id) {
        if (runs[side].has_output(id)) outputs_[side].push_back(id);
      }
    }
  }

  std::optional<Difference> find_difference() {
    require_common_ground();
    std::array<std::vector<ValueId>, 2> seeds;
    std::optional<std::array<ValueId, 2>> outputs = pair_leftovers(seeds);
    for (const size_t side : {kB, kA}) {
      if (const auto near = finder_.first_near(side)) seeds[side].push_back(*near);
    }
    for (const bool partial_counts : {false, true}) {
      for (const size_t side : {kB, kA}) {
        const auto is_open = [&](ValueId id) {
          return !finder_.stops_walk(side, id, partial_counts);
        };
        std::vector<ValueId> open;
        std::ranges::copy_if(seeds[side], std::back_inserter(open), is_open);
        if (!open.empty()) return finder_.locate(side, open, partial_counts, outputs);
      }
    }
    require_evidence();
    return std::nullopt;
  }

 private:
  const std::vector<RunValue>& values(size_t side) const { return runs_[side].graph.values; }

  void require_common_ground() const {
    if (outputs_[kA].empty() || outputs_[kB].empty()) {
      cannot_tell("a run computes nothing that can be compared; check the traces and the filters");
    }
    const auto is_shared = [&](const Link& link) {
      return runs_[kB].value_of(link.contents[kB]).varies();
    };
    if (std::ranges::none_of(matching_.links(), is_shared)) {
      cannot_tell(
          "they have no weight, input or result in common; run both on the same weights and "
          "inputs");
    }
  }

  bool is_leftover(size_t side, ValueId id) const {
    const ValueState& state = states_[side][id];
    return state.is_partial() ? !state.is_vindicated : state.is_lost() && !state.is_vindicated;
  }

  // Adds to `seeds` the outputs that should have matched one another. Returns the first such pair.
  std::optional<std::array<ValueId, 2>> pair_leftovers(
      std::array<std::vector<ValueId>, 2>& seeds) const {
    std::optional<std::array<ValueId, 2>> first;
    const auto add = [&](ValueId a, ValueId b) {
      seeds[kA].push_back(a);
      seeds[kB].push_back(b);
      if (!first) first = {a, b};
    };
    // A number is paired by its turn, because a run of micro-batches prints other losses. So are
    // integers.
    std::array<std::map<std::pair<bool, uint64_t>, std::vector<ValueId>>, 2> in_turn;
    std::map<uint64_t, ValueId> by_count;
    std::map<int64_t, ValueId> by_row;
    for (const size_t side : {kA, kB}) {
      for (const ValueId id : outputs_[side]) {
        const RunValue& value = values(side)[id];
        if (value.count() == 1 || !value.is_float) {
          in_turn[side][{value.is_float, value.count()}].push_back(id);
        } else if (is_leftover(side, id) && side == kA) {
          by_count.try_emplace(value.count(), id);
          by_row.try_emplace(value.sizes.back(), id);
        } else if (is_leftover(side, id)) {
          const auto same = by_count.find(value.count());
          const auto similar = by_row.find(value.sizes.back());
          if (same != by_count.end()) {
            add(same->second, id);
          } else if (similar != by_row.end() && similar->first >= kShortestComparableRow &&
                     !matching_.by_summaries()) {
            add(similar->second, id);
          }
        }
      }
    }
    for (const auto& [kind, of_a] : in_turn[kA]) {
      const std::vector<ValueId>& of_b = in_turn[kB][kind];
      for (size_t turn = 0; turn < of_a.size() && of_a.size() == of_b.size(); ++turn) {
        if (!is_leftover(kA, of_a[turn]) || !is_leftover(kB, of_b[turn])) continue;
        // Rounding can turn a close call between two tokens, if the logits match.
        const auto follows_matches = [&](size_t side, ValueId id) {
          return std::ranges::none_of(finder_.ancestors(side, {id}, false),
                                      [&](ValueId each) { return values(side)[each].is_float; });
        };
        if (kind.first || !follows_matches(kA, of_a[turn]) || !follows_matches(kB, of_b[turn]) ||
            values(kA)[of_a[turn]].op != values(kB)[of_b[turn]].op) {
          add(of_a[turn], of_b[turn]);
        }
      }
    }
    const RunValue& last_of_a = values(kA)[outputs_[kA].back()];
    const RunValue& last_of_b = values(kB)[outputs_[kB].back()];
    if (last_of_a.count() > 1 && last_of_a.sizes == last_of_b.sizes &&
        last_of_a.step == last_of_b.step && last_of_a.is_float && last_of_b.is_float &&
        last_of_a.name.empty() && last_of_b.name.empty() &&
        (states_[kA][outputs_[kA].back()].is_lost() ||
         states_[kB][outputs_[kB].back()].is_lost())) {
      add(outputs_[kA].back(), outputs_[kB].back());
    }
    return first;
  }

  // That no difference was found means something only if the end of a run is known to match.
  void require_evidence() const {
    bool confirmed = false;
    for (const size_t side : {kA, kB}) {
      const uint64_t last_step = values(side)[outputs_[side].back()].step;
      size_t last = 0;
      size_t drowned = 0;
      for (const ValueId id : outputs_[side]) {
        if (values(side)[id].step != last_step || states_[side][id].is_vindicated) continue;
        ++last;
        drowned += states_[side][id].is_drowned ? 1 : 0;
        confirmed |= states_[side][id].coverage == 1 &&
                     (states_[side][id].is_confirmed || follows_confirmed(side, id));
      }
      if (2 * drowned > last && !matching_.by_summaries()) {
        cannot_tell(
            "rounding alone changes their last outputs too much to tell; compare fewer steps with "
            "--step, or use a wider dtype");
      }
    }
    if (confirmed) return;
    cannot_tell(matching_.by_summaries()
                    ? "summaries match only whole tensors in float32, and no output has such a "
                      "match; record both with `run --replayable`"
                    : "no output of either has a match, and no two are alike in shape; return or "
                      "print the same result in both");
  }

  // For a match that says little: whether all that it is computed from matches, up to telling ones.
  bool follows_confirmed(size_t side, ValueId output) const {
    std::set<ValueId> seen;
    bool any = false;
    for (std::vector open{output}; !open.empty();) {
      const ValueId id = open.back();
      const ValueState& state = states_[side][id];
      open.pop_back();
      if (!state.is_matched()) return false;
      any |= state.is_confirmed;
      if (state.is_confirmed) continue;
      for (const ValueId input : values(side)[id].inputs) {
        if (seen.insert(input).second && !values(side)[input].is_source) open.push_back(input);
      }
    }
    // Where all is equal bit for bit, even integers alone will do.
    const auto content = runs_[side].content_of[output];
    return any ||
           (content && std::ranges::any_of(matching_.links_of(side, *content), [&](uint32_t link) {
              return matching_.links()[link].error == 0 && values(side)[output].count() > 1;
            }));
  }

  const std::array<MatchedRun, 2>& runs_;
  const Matching& matching_;
  const std::array<std::vector<ValueState>, 2>& states_;
  RegionFinder finder_;
  std::array<std::vector<ValueId>, 2> outputs_;
};

}  // namespace

Verdict judge_runs(const std::array<MatchedRun, 2>& runs, const Matching& matching) {
  Verdict verdict{{follow_flow(runs, matching, kA), follow_flow(runs, matching, kB)}};
  verdict.difference = Judge(runs, matching, verdict).find_difference();
  return verdict;
}

}  // namespace torchtap::questions::match
