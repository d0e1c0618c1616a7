#include "core/questions/match/verdict.h"

#include <algorithm>

namespace torchtap::questions::match {
namespace {

// Lost values are tried in the order of the run, and the first few decide.
constexpr size_t kMaxTriedValues = 512;
// From the first value that should match, the region goes on to the first that is surely wrong,
// if that is this close.
constexpr size_t kMaxValuesToNear = 6;
// A copy that is older than this many values has served other calls well.
constexpr size_t kMaxAgeOfCopy = 96;
constexpr int64_t kShortestComparableRow = 4;

class Judge {
 public:
  Judge(const std::array<MatchedRun, 2>& runs, const Matching& matching, Verdict& verdict)
      : runs_(runs),
        matching_(matching),
        states_(verdict.states),
        search_(runs, matching, verdict.states) {
    for (const size_t side : {kA, kB}) {
      for (ValueId id = 0; id < values(side).size(); ++id) {
        if (values(side)[id].is_output && runs[side].content_of[id] &&
            !values(side)[id].is_source) {
          outputs_[side].push_back(id);
        }
      }
    }
  }

  std::optional<Difference> find_difference() {
    require_common_ground();
    std::array<std::vector<ValueId>, 2> seeds;
    std::optional<std::array<ValueId, 2>> outputs = pair_leftovers(seeds);
    for (const size_t side : {kB, kA}) {
      if (const auto near = first_near(side)) seeds[side].push_back(*near);
    }
    for (const bool partial_counts : {false, true}) {
      for (const size_t side : {kB, kA}) {
        const auto is_open = [&](ValueId id) { return !stops_walk(side, id, partial_counts); };
        std::vector<ValueId> open;
        std::ranges::copy_if(seeds[side], std::back_inserter(open), is_open);
        if (!open.empty()) return locate(side, open, partial_counts, outputs);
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
          return std::ranges::none_of(ancestors(side, {id}, false),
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

  std::optional<ValueId> first_near(size_t side) const {
    size_t tried = 0;
    for (ValueId id = 0;
         id < values(side).size() && tried < kMaxTriedValues && !matching_.by_summaries(); ++id) {
      if (!states_[side][id].is_lost() || values(side)[id].is_source) continue;
      ++tried;
      if (const auto pair = search_.find(side, id); pair && pair->is_near) return id;
    }
    return std::nullopt;
  }

  bool stops_walk(size_t side, ValueId id, bool partial_counts) const {
    const ValueState& state = states_[side][id];
    const RunValue& value = values(side)[id];
    if (partial_counts && state.is_partial()) return false;
    // A number may match by chance, or because it hides the difference.
    return state.is_matched() &&
           (state.is_confirmed || !value.is_float || value.count() > 1 || value.inputs.empty());
  }

  // The seeds, and all that they are computed from since the last match. Sorted.
  std::vector<ValueId> ancestors(size_t side, std::vector<ValueId> seeds,
                                 bool partial_counts) const {
    std::set<ValueId> found(seeds.begin(), seeds.end());
    while (!seeds.empty()) {
      const ValueId id = seeds.back();
      seeds.pop_back();
      for (const ValueId input : values(side)[id].inputs) {
        if (!stops_walk(side, input, partial_counts) && found.insert(input).second)
          seeds.push_back(input);
      }
    }
    return {found.begin(), found.end()};
  }

  Difference locate(size_t side, const std::vector<ValueId>& seeds, bool partial_counts,
                    const std::optional<std::array<ValueId, 2>>& outputs) const {
    const std::vector<ValueId> lost = ancestors(side, seeds, partial_counts);
    std::optional<Counterparts> first;
    std::optional<Counterparts> near;
    std::set<ValueId> after_first;
    ValueId end = std::ranges::min(seeds);
    size_t tried = 0;
    for (const ValueId id : lost) {
      const RunValue& value = values(side)[id];
      const auto is_after_first = [&](ValueId input) { return after_first.contains(input); };
      if (value.is_source || (first && std::ranges::none_of(value.inputs, is_after_first)))
        continue;
      if (++tried > kMaxTriedValues || after_first.size() >= kMaxValuesToNear) break;
      const auto pair = states_[side][id].is_known ? search_.find(side, id) : std::nullopt;
      if (!first) first = pair;
      if (!first) continue;
      after_first.insert(id);
      if (search_.have_same_origins(side, id, first->values[side])) end = id;
      if (!pair || !pair->is_near || pair->is_scaled) continue;
      if (first->is_scaled || search_.have_same_origins(side, id, first->values[side]))
        first = pair;
      near = pair;
      end = id;
      break;
    }

    Difference difference{side};
    difference.pair = near      ? near
                      : first   ? first
                      : outputs ? search_.compare(*outputs)
                                : std::nullopt;
    const std::vector<ValueId> region = ancestors(side, {end}, partial_counts);
    if (side == kB) {
      difference.first = first ? first->values[kB] : end;
      describe(region, partial_counts, difference);
    } else {
      describe_from_a(first, difference);
    }
    if (matching_.by_summaries()) require_jump(side, region, first ? first : difference.pair);
    return difference;
  }

  void describe(const std::vector<ValueId>& region, bool partial_counts,
                Difference& difference) const {
    std::set<ValueId> last_matches;
    const auto add_calls = [&](const RunValue& value) {
      difference.region.insert(value.call);
      difference.region.insert(value.views.begin(), value.views.end());
    };
    for (const ValueId id : region) {
      const RunValue& value = values(kB)[id];
      const bool is_unmatched = states_[kB][id].is_known && !states_[kB][id].is_matched();
      if (is_unmatched && value.is_source && !value.moves && value.is_float && value.varies()) {
        difference.unmatched_inputs.push_back(id);
      }
      difference.is_random |= is_unmatched && value.is_random && value.name.empty();
      if (value.enters) continue;
      add_calls(value);
      for (const ValueId input : value.inputs) {
        if (stops_walk(kB, input, partial_counts)) last_matches.insert(input);
      }
    }
    // A copy in the wrong order matches up to layout, and a fused projection with one wrong part
    // matches in part. So either may be the fault.
    for (std::vector open(last_matches.begin(), last_matches.end()); !open.empty();) {
      const ValueId id = open.back();
      const RunValue& value = values(kB)[id];
      open.pop_back();
      const auto is_whole = [&](ValueId input) { return !states_[kB][input].is_partial(); };
      const bool is_copy = value.moves && !value.enters &&
                           value.step == values(kB)[region.back()].step &&
                           (value.name.empty() || !value.is_source);
      if (!is_copy && !(states_[kB][id].is_partial() && !value.enters && !value.is_source &&
                        std::ranges::all_of(value.inputs, is_whole))) {
        continue;
      }
      if (difference.region.contains(value.call) || region.back() - id > kMaxAgeOfCopy) continue;
      add_calls(value);
      if (is_copy) open.insert(open.end(), value.inputs.begin(), value.inputs.end());
    }
    difference.last_matches.assign(last_matches.begin(), last_matches.end());
  }

  // B has no lost value. It computes all at once what A computes in pieces, or it stops early.
  void describe_from_a(const std::optional<Counterparts>& first, Difference& difference) const {
    const auto& pair = first ? first : difference.pair;
    const ValueId start = pair ? pair->values[kB] : outputs_[kB].back();
    difference.first = start;
    difference.ends_early = states_[kB][start].coverage == 1;
    const ValueId end = difference.pair && first ? difference.pair->values[kB] : start;
    std::set<ValueId> region;
    for (const ValueId last : {start, end}) {
      for (const ValueId id : ancestors(kB, {last}, false)) region.insert(id);
    }
    describe({region.begin(), region.end()}, false, difference);
  }

  // The tolerance of summaries does not grow with the depth, and rounding may outgrow it slowly.
  void require_jump(size_t side, const std::vector<ValueId>& region,
                    const std::optional<Counterparts>& pair) const {
    constexpr double kJump = 10;
    double before = 0;
    for (const ValueId id : region) {
      for (const ValueId input : values(side)[id].inputs) {
        const auto content = runs_[side].content_of[input];
        if (!content || matching_.links_of(side, *content).empty()) continue;
        double least = 2;
        for (const uint32_t link : matching_.links_of(side, *content))
          least = std::min(least, matching_.links()[link].error);
        before = std::max(before, least);
      }
    }
    if (pair && pair->error < kJump * before) {
      cannot_tell(
          "their summaries drift apart slowly, as rounding can make them; record both with `run "
          "--replayable`");
    }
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
  CounterpartSearch search_;
  std::array<std::vector<ValueId>, 2> outputs_;
};

}  // namespace

Verdict judge_runs(const std::array<MatchedRun, 2>& runs, const Matching& matching) {
  Verdict verdict{{follow_flow(runs, matching, kA), follow_flow(runs, matching, kB)}};
  verdict.difference = Judge(runs, matching, verdict).find_difference();
  return verdict;
}

}  // namespace torchtap::questions::match
