#include "core/questions/match/region.h"

#include <algorithm>

namespace torchtap::questions::match {
namespace {

// Lost values are tried in the order of the run, and the first few decide.
constexpr size_t kMaxTriedValues = 512;
// From the first value that should match, the region goes on to the first that is surely wrong,
// if that is this close.
constexpr size_t kMaxValuesToNear = 6;
// Two values that only have the same origins and shape may be unrelated steps of two ways to one
// result. Then the region goes on to a pair that is near or has one operator, if that is this
// close.
constexpr size_t kMaxValuesOfDetour = 64;
constexpr double kNearerShare = 0.7;
// A copy that is older than this many values has served other calls well.
constexpr size_t kMaxAgeOfCopy = 96;

}  // namespace

std::optional<ValueId> RegionFinder::first_near(size_t side) const {
  size_t tried = 0;
  for (ValueId id = 0;
       id < values(side).size() && tried < kMaxTriedValues && !matching_.by_summaries(); ++id) {
    if (!states_[side][id].is_lost() || values(side)[id].is_source) continue;
    ++tried;
    if (const auto pair = search_.find(side, id); pair && pair->is_near) return id;
  }
  return std::nullopt;
}

bool RegionFinder::stops_walk(size_t side, ValueId id, bool partial_counts) const {
  const ValueState& state = states_[side][id];
  const RunValue& value = values(side)[id];
  if (partial_counts && state.is_partial()) return false;
  // A number may match by chance, or because it hides the difference.
  return state.is_matched() &&
         (state.is_confirmed || !value.is_float || value.count() > 1 || value.inputs.empty());
}

std::vector<ValueId> RegionFinder::ancestors(size_t side, std::vector<ValueId> seeds,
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

bool RegionFinder::is_guess(const Counterparts& pair) const {
  return values(kA)[pair.values[kA]].op != values(kB)[pair.values[kB]].op;
}

RegionFinder::Onset RegionFinder::find_onset(size_t side, const std::vector<ValueId>& lost,
                                             ValueId first_seed) const {
  Onset onset{.end = first_seed};
  auto& [first, clearest, end] = onset;
  std::set<ValueId> after_first;
  size_t tried = 0;
  for (const ValueId id : lost) {
    const RunValue& value = values(side)[id];
    const auto is_after_first = [&](ValueId input) { return after_first.contains(input); };
    if (value.is_source || (first && std::ranges::none_of(value.inputs, is_after_first))) continue;
    const bool is_far = after_first.size() >= kMaxValuesToNear;
    if (++tried > kMaxTriedValues || (is_far && first && !is_guess(*first)) ||
        after_first.size() >= kMaxValuesOfDetour) {
      break;
    }
    const auto pair = states_[side][id].is_known ? search_.find(side, id) : std::nullopt;
    if (!first) first = pair;
    if (!first) continue;
    after_first.insert(id);
    const bool has_first_origins = search_.have_same_origins(side, id, first->values[side]);
    if (has_first_origins && !is_far) end = id;
    if (!pair) continue;
    const bool is_near = pair->is_near && !pair->is_scaled;
    if (!is_near && !(is_guess(*first) && !is_guess(*pair))) continue;
    if (is_near && (first->is_scaled || has_first_origins)) first = pair;
    clearest = pair;
    if (!is_far) end = id;
    break;
  }
  if (clearest) clearest = nearest_to_same_value(side, lost, *clearest);
  return onset;
}

// A port that builds a value up in steps, as a blockwise attention does, has partial results that
// resemble it. The last step is the one that comes nearest.
Counterparts RegionFinder::nearest_to_same_value(size_t side, const std::vector<ValueId>& lost,
                                                 Counterparts nearest) const {
  std::set<ValueId> later{nearest.values[side]};
  const auto is_later = [&](ValueId input) { return later.contains(input); };
  for (const ValueId id : lost) {
    if (later.size() > kMaxValuesOfDetour) break;
    if (std::ranges::none_of(values(side)[id].inputs, is_later)) continue;
    later.insert(id);
    std::array candidates = nearest.values;
    candidates[side] = id;
    const auto pair = search_.compare(candidates);
    if (pair && pair->is_near && pair->error < kNearerShare * nearest.error) nearest = *pair;
  }
  return nearest;
}

// The later rounds of a loop would only repeat the lines of the first.
void RegionFinder::add_new_code(size_t side, const std::vector<ValueId>& more,
                                std::vector<ValueId>& region) const {
  std::set<std::pair<uint64_t, uint64_t>> seen;
  const auto is_new = [&](ValueId id) {
    return seen.emplace(values(side)[id].line, values(side)[id].op).second;
  };
  std::ranges::for_each(region, is_new);
  std::ranges::copy_if(more, std::back_inserter(region), is_new);
  std::ranges::sort(region);
}

Difference RegionFinder::locate(size_t side, const std::vector<ValueId>& seeds, bool partial_counts,
                                const std::optional<std::array<ValueId, 2>>& outputs) const {
  const auto [first, clearest, end] =
      find_onset(side, ancestors(side, seeds, partial_counts), std::ranges::min(seeds));
  Difference difference{side};
  difference.pair = clearest  ? clearest
                    : first   ? first
                    : outputs ? search_.compare(*outputs)
                              : std::nullopt;
  std::vector<ValueId> region = ancestors(side, {end}, partial_counts);
  if (clearest)
    add_new_code(side, ancestors(side, {clearest->values[side]}, partial_counts), region);
  if (side == kB) {
    difference.first = first ? first->values[kB] : end;
    describe(region, partial_counts, difference);
  } else {
    describe_from_a(first, difference);
  }
  if (matching_.by_summaries()) require_jump(side, region, first ? first : difference.pair);
  return difference;
}

void RegionFinder::describe(const std::vector<ValueId>& region, bool partial_counts,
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

ValueId RegionFinder::last_output_of_b() const {
  auto id = static_cast<ValueId>(values(kB).size() - 1);
  while (id > 0 && !runs_[kB].has_output(id)) --id;
  return id;
}

// B has no lost value. It computes all at once what A computes in pieces, or it stops early.
void RegionFinder::describe_from_a(const std::optional<Counterparts>& first,
                                   Difference& difference) const {
  const auto& pair = first ? first : difference.pair;
  const ValueId start = pair ? pair->values[kB] : last_output_of_b();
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
void RegionFinder::require_jump(size_t side, const std::vector<ValueId>& region,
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

}  // namespace torchtap::questions::match
