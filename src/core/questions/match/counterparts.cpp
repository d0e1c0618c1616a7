#include "core/questions/match/counterparts.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace torchtap::questions::match {
namespace {

constexpr size_t kMaxOrigins = 48;
constexpr size_t kMaxCandidatesByOrigin = 48;
constexpr size_t kMaxAlignments = 256;  // For one pair of sizes.
constexpr int64_t kSampledElements = 256;
// Of the spread. The correlation is then about 0.65.
constexpr double kNearShare = 0.6;
constexpr uint64_t kFewestToBeNear = 16;

bool is_uniform(const RunValue& value, const Content& content) {
  return content.reals.empty() ? value.count() > 1 && !value.varies() : content.spread == 0;
}

bool is_multiple(const Alignment& alignment, const Content& small, const Content& large,
                 double tolerance) {
  double of_small = 0;
  double of_large = 0;
  alignment.for_each(std::ssize(small.reals), [&](int64_t position, int64_t place) {
    if (!std::isfinite(small.reals[position]) || !std::isfinite(large.reals[place])) return true;
    of_small += std::abs(small.reals[position]);
    of_large += std::abs(large.reals[place]);
    return true;
  });
  if (of_large == 0) return false;
  RootMeanSquare error;
  alignment.for_each(std::ssize(small.reals), [&](int64_t position, int64_t place) {
    error.add(
        Metric{small.typical}(small.reals[position], large.reals[place] * (of_small / of_large)));
    return true;
  });
  return error.value() <= tolerance;
}

}  // namespace

CounterpartSearch::CounterpartSearch(const std::array<MatchedRun, 2>& runs,
                                     const Matching& matching,
                                     const std::array<std::vector<ValueState>, 2>& states)
    : runs_(runs),
      matching_(matching),
      states_(states),
      parents_(runs[kA].contents.size() + runs[kB].contents.size()) {
  std::iota(parents_.begin(), parents_.end(), 0);
  for (const Link& link : matching.links()) {
    parents_[group_of(kA, link.contents[kA])] = group_of(kB, link.contents[kB]);
    const auto count = [&](size_t side) {
      return runs[side].value_of(link.contents[side]).count();
    };
    if (matching.by_summaries() || (count(kA) == count(kB) && link.alignment.is_identity()))
      continue;
    std::vector<const Link*>& known = alignments_[{count(kA), count(kB)}];
    const auto is_same = [&](const Link* other) {
      return other->smaller == link.smaller && other->alignment == link.alignment;
    };
    if (known.size() < kMaxAlignments && std::ranges::none_of(known, is_same))
      known.push_back(&link);
  }
  for (const size_t side : {kA, kB}) find_origins(side);
}

uint32_t CounterpartSearch::group_of(size_t side, uint32_t content) {
  auto member = static_cast<uint32_t>(content + (side == kB ? runs_[kA].contents.size() : 0));
  while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
  return member;
}

void CounterpartSearch::find_origins(size_t side) {
  const MatchedRun& run = runs_[side];
  std::vector<Origins>& origins = origins_[side];
  for (ValueId id = 0; id < run.graph.values.size(); ++id) {
    std::set<uint32_t> groups;
    bool is_far = false;
    for (const ValueId input : run.graph.values[id].inputs) {
      const auto content = run.content_of[input];
      const RunValue& value = run.graph.values[input];
      // Ports build their masks and constants in their own ways.
      if (content && (!value.is_float || is_uniform(value, run.contents[*content]))) continue;
      if (content && states_[side][input].is_matched() &&
          !matching_.links_of(side, *content).empty()) {
        groups.insert(group_of(side, *content));
      } else if (const Origins& further = origins[input]) {
        groups.insert(further->begin(), further->end());
      } else {
        is_far = true;
      }
    }
    origins.emplace_back();
    if (is_far || groups.size() > kMaxOrigins) continue;
    origins.back().emplace(groups.begin(), groups.end());
    const ValueState& state = states_[side][id];
    if (!run.graph.values[id].is_float || !(state.is_lost() || state.is_partial())) continue;
    for (const uint32_t group : groups) {
      std::vector<ValueId>& candidates = candidates_[side][group];
      if (candidates.size() < kMaxCandidatesByOrigin) candidates.push_back(id);
    }
  }
}

std::optional<Counterparts> CounterpartSearch::compare(const std::array<ValueId, 2>& values) const {
  std::array<uint32_t, 2> contents{};
  std::array<uint64_t, 2> counts{};
  for (const size_t side : {kA, kB}) {
    const auto content = runs_[side].content_of[values[side]];
    if (!content) return std::nullopt;
    contents[side] = *content;
    counts[side] = runs_[side].graph.values[values[side]].count();
  }
  const auto content_of = [&](size_t side) -> const Content& {
    return runs_[side].contents[contents[side]];
  };
  Counterparts pair{values};
  pair.tolerance = matching_.tolerance(contents);
  pair.has_same_origins =
      origins_[kA][values[kA]] && origins_[kA][values[kA]] == origins_[kB][values[kB]];
  if (content_of(kA).reals.empty() || content_of(kB).reals.empty()) {
    if (counts[kA] != counts[kB]) return std::nullopt;
    pair.error = matching_.summary_error(contents);
    return pair;
  }

  // The best by a sample. What has a match already cannot be what this should have matched.
  std::optional<double> least;
  const auto consider = [&](size_t smaller, const Alignment& alignment) {
    const Content& small = content_of(smaller);
    const int64_t count = std::ssize(small.reals);
    RootMeanSquare error;
    for (int64_t probe = 0; probe < std::min(count, kSampledElements); ++probe) {
      const int64_t position =
          count <= kSampledElements ? probe : static_cast<int64_t>(mix(probe, 1) % count);
      const int64_t place = alignment[position];
      if (counts[kA] != counts[kB] &&
          matching_.is_covered(1 - smaller, contents[1 - smaller], place))
        return;
      error.add(
          matching_.metric(small)(small.reals[position], content_of(1 - smaller).reals[place]));
    }
    if (least && *least <= error.value()) return;
    least = error.value();
    pair.smaller = smaller;
    pair.alignment = alignment;
  };
  if (counts[kA] == counts[kB]) consider(kB, Alignment::identity(counts[kB]));
  if (const auto known = alignments_.find(counts); known != alignments_.end()) {
    for (const Link* link : known->second) consider(link->smaller, link->alignment);
  }
  if (!least) return std::nullopt;
  const Content& small = content_of(pair.smaller);
  const Content& large = content_of(1 - pair.smaller);
  const double near = kNearShare * std::min(small.spread, large.spread);
  pair.error =
      *least > 2 * near && *least > 0.1
          ? *least
          : error_under(pair.alignment, small.reals, large.reals, matching_.metric(small), 2);
  pair.is_near =
      small.reals.size() >= kFewestToBeNear && pair.error <= near && pair.error > pair.tolerance;
  return pair;
}

std::optional<Counterparts> CounterpartSearch::find(size_t side, ValueId value) const {
  const Origins& origins = origins_[side][value];
  if (!origins || !runs_[side].graph.values[value].is_float) return std::nullopt;
  std::set<ValueId> candidates;
  for (const uint32_t group : *origins) {
    if (const auto found = candidates_[1 - side].find(group);
        found != candidates_[1 - side].end()) {
      candidates.insert(found->second.begin(), found->second.end());
    }
  }
  std::optional<Counterparts> best;
  const auto rank = [](const Counterparts& pair) {
    return std::tuple(pair.is_near, pair.is_near ? -pair.error : 0, pair.has_same_origins);
  };
  for (const ValueId candidate : candidates) {
    auto pair = compare(side == kA ? std::array{value, candidate} : std::array{candidate, value});
    if (pair && (pair->is_near || pair->has_same_origins) && (!best || rank(*pair) > rank(*best))) {
      best = std::move(pair);
    }
  }
  if (best && !matching_.by_summaries()) {
    const auto content_of = [&](size_t run) -> const Content& {
      return runs_[run].contents[runs_[run].content_of[best->values[run]].value_or(0)];
    };
    const Content& small = content_of(best->smaller);
    const Content& large = content_of(1 - best->smaller);
    best->is_scaled = small.reals.size() > 1 && !large.reals.empty() &&
                      is_multiple(best->alignment, small, large, best->tolerance);
  }
  return best;
}

}  // namespace torchtap::questions::match
