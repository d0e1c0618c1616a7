#include "core/questions/match/matching.h"

#include <algorithm>
#include <unordered_map>

#include "core/model/dtypes.h"

namespace torchtap::questions::match {
namespace {

// The tolerance as a multiple of the noise. The noise of a few elements is itself uncertain, so
// they get more.
constexpr double kNoiseFactor = 3;
constexpr double kNoiseFactorOfOne = 10;
constexpr double kSmallestTolerance = 0x1p-21;  // Elements are kept as float32.
constexpr double kTellingBits = 12;
constexpr size_t kMaxLinks = 4;

}  // namespace

Matching::Matching(const std::array<MatchedRun, 2>& runs, const Request& request,
                   Progress& progress)
    : runs_(runs), request_(request), by_summaries_(request.executor == nullptr) {
  for (const size_t side : {kA, kB}) {
    for (const Content& content : runs[side].contents) {
      const RunValue& value = runs[side].value_of(content);
      if (value.is_float && (by_summaries_ || !content.reals.empty())) {
        by_count_[side].push_back(static_cast<uint32_t>(states_[side].size()));
      }
      states_[side].push_back({Searchable(content.reals, value.sizes)});
    }
    std::ranges::stable_sort(by_count_[side], {},
                             [&](uint32_t content) { return value_of(side, content).count(); });
  }
  link_identical();

  progress.begin_pass(0.8, 1);
  const auto total = static_cast<double>(2 * (by_count_[kA].size() + by_count_[kB].size()));
  double done = 0;
  for (const auto find : {&Matching::find_equals, &Matching::find_containers}) {
    for (const size_t side : {kB, kA}) {
      for (const uint32_t content : by_count_[side]) {
        progress.tick_slowly(done++ / total);
        if (coverage(side, content) < 1 && !is_drowned(side, content)) (this->*find)(side, content);
      }
    }
  }
}

const RunValue& Matching::value_of(size_t side, uint32_t content) const {
  return runs_[side].value_of(content);
}

bool Matching::is_covered(size_t side, uint32_t content, int64_t position) const {
  const State& state = states_[side][content];
  return state.covered.empty() ? state.coverage == 1 : state.covered[position];
}

double Matching::tolerance(const std::array<uint32_t, 2>& contents) const {
  if (request_.rtol || request_.atol) return request_.rtol.value_or(0);
  const RunValue& a = value_of(kA, contents[kA]);
  const RunValue& b = value_of(kB, contents[kB]);
  const double noise =
      std::hypot(runs_[kA].contents[contents[kA]].noise, runs_[kB].contents[contents[kB]].noise);
  const double few = 1 / std::sqrt(static_cast<double>(std::min(a.count(), b.count())));
  const double spacing = std::max(spacing_of(a.dtype), spacing_of(b.dtype));
  return std::max(
      {(kNoiseFactor + kNoiseFactorOfOne * few) * noise, spacing * few, kSmallestTolerance});
}

bool Matching::is_drowned(size_t side, uint32_t content) const {
  const Content& found = runs_[side].contents[content];
  return !request_.rtol && !request_.atol && found.spread != 0 &&
         3 * kNoiseFactor * found.noise > found.spread;
}

// No figure depends on the order of the elements.
double Matching::summary_error(const std::array<uint32_t, 2>& contents) const {
  const TensorValues& a = value_of(kA, contents[kA]).values;
  const TensorValues& b = value_of(kB, contents[kB]).values;
  if (a.summary.nans != b.summary.nans || a.infs() != b.infs()) return 2;
  const double root = std::sqrt(static_cast<double>(a.count));
  const Metric of_elements{a.norm() / root, request_.atol.value_or(0)};
  const Metric of_totals{a.norm(), request_.atol.value_or(0) * root};
  return std::max({of_elements(a.summary.min, b.summary.min),
                   of_elements(a.summary.max, b.summary.max), of_totals(a.norm(), b.norm()),
                   of_totals(a.summary.sum, b.summary.sum) / 4});
}

void Matching::add_link(Link link) {
  const size_t larger = 1 - link.smaller;
  const Content& small = runs_[link.smaller].contents[link.contents[link.smaller]];
  const uint64_t count = value_of(link.smaller, link.contents[link.smaller]).count();
  // A summary is four numbers, and those of unrelated tensors of one kind are a few percent apart.
  const double numbers = by_summaries_ ? 1 : static_cast<double>(count);
  const double ratio =
      small.spread /
      std::max(link.error == 0 && !by_summaries_ ? 0 : link.tolerance, kSmallestTolerance);
  const double needed = by_summaries_ && count > 1 ? 8 : kTellingBits;
  link.is_telling = value_of(link.smaller, link.contents[link.smaller]).is_float && ratio > 2 &&
                    numbers * std::log2(ratio) >= needed;
  if (count == 1 && spacing_of(value_of(kB, link.contents[kB]).dtype) > spacing_of("float32"))
    link.is_telling = false;

  State& container = states_[larger][link.contents[larger]];
  const uint64_t whole = value_of(larger, link.contents[larger]).count();
  if (count != whole &&
      numbers * std::log2(ratio) < kTellingBits + 2 * std::log2(static_cast<double>(whole)))
    return;
  if (count == whole) {
    container.coverage = 1;
  } else if (container.coverage < 1) {
    container.covered.resize(whole);
    auto covered =
        static_cast<uint64_t>(std::llround(container.coverage * static_cast<double>(whole)));
    link.alignment.for_each(static_cast<int64_t>(count), [&](int64_t /*position*/, int64_t place) {
      covered += container.covered[place] ? 0 : 1;
      container.covered[place] = true;
      return true;
    });
    container.coverage = static_cast<double>(covered) / static_cast<double>(whole);
  }
  states_[link.smaller][link.contents[link.smaller]].coverage = 1;
  for (const size_t side : {kA, kB}) {
    State& state = states_[side][link.contents[side]];
    state.links.push_back(static_cast<uint32_t>(links_.size()));
    if (state.coverage == 1) state.covered = {};
  }
  links_.push_back(std::move(link));
}

void Matching::link_identical() {
  std::unordered_multimap<uint64_t, uint32_t> of_a;
  for (uint32_t content = 0; content < states_[kA].size(); ++content) {
    of_a.emplace(identity_of(value_of(kA, content)), content);
  }
  for (uint32_t content = 0; content < states_[kB].size(); ++content) {
    const RunValue& value = value_of(kB, content);
    for (auto [found, end] = of_a.equal_range(identity_of(value)); found != end; ++found) {
      const std::array contents{found->second, content};
      add_link({contents, kB, Alignment::identity(value.count()), 0, tolerance(contents)});
    }
  }
}

bool Matching::try_link(size_t side, uint32_t small, uint32_t large) {
  Link link{side == kA ? std::array{small, large} : std::array{large, small}, side};
  link.tolerance = tolerance(link.contents);
  if (by_summaries_) {
    link.error = summary_error(link.contents);
    if (link.error > link.tolerance) return false;
  } else {
    auto found = align(states_[side][small].searchable, states_[1 - side][large].searchable,
                       metric(runs_[side].contents[small]), link.tolerance);
    if (!found) return false;
    std::tie(link.alignment, link.error) = std::move(*found);
  }
  const size_t links = links_.size();
  add_link(std::move(link));
  return links_.size() != links;
}

void Matching::find_equals(size_t side, uint32_t content) {
  const size_t other = 1 - side;
  const Content& own = runs_[side].contents[content];
  std::vector<std::pair<double, uint32_t>> candidates;
  for (const uint32_t candidate :
       std::ranges::equal_range(by_count_[other], value_of(side, content).count(), {},
                                [&](uint32_t each) { return value_of(other, each).count(); })) {
    const std::array contents =
        side == kA ? std::array{content, candidate} : std::array{candidate, content};
    const double error =
        by_summaries_
            ? summary_error(contents)
            : metric(own)(own.mean_magnitude, runs_[other].contents[candidate].mean_magnitude) / 4;
    if (error <= tolerance(contents) && !is_drowned(other, candidate))
      candidates.emplace_back(error, candidate);
  }
  std::ranges::sort(candidates);
  size_t found = 0;
  for (const auto& [error, candidate] : candidates) {
    if (try_link(side, content, candidate) && ++found == kMaxLinks) return;
  }
}

// A weight is looked for only among weights, and an activation only among activations.
void Matching::find_containers(size_t side, uint32_t content) {
  constexpr double kMaxRatioOfSizes = 30;
  const size_t other = 1 - side;
  const RunValue& value = value_of(side, content);
  const Content& own = runs_[side].contents[content];
  if (by_summaries_ || own.spread == 0) return;
  const auto larger =
      std::ranges::upper_bound(by_count_[other], value.count(), {},
                               [&](uint32_t each) { return value_of(other, each).count(); });
  // After a few matches, it is looked for only in tensors that are not yet covered.
  size_t found = 0;
  for (auto candidate = larger; candidate != by_count_[other].end(); ++candidate) {
    const RunValue& container = value_of(other, *candidate);
    const double typical = runs_[other].contents[*candidate].typical;
    const Summary& inner = value.values.summary;
    const Summary& outer = container.values.summary;
    const std::array contents =
        side == kA ? std::array{content, *candidate} : std::array{*candidate, content};
    const double slack = 3 * tolerance(contents);
    const auto lies_beyond = [&](double end, double limit) {
      return end > limit && metric(own)(end, limit) > slack;
    };
    if (container.is_source != value.is_source || typical > kMaxRatioOfSizes * own.typical ||
        own.typical > kMaxRatioOfSizes * typical || lies_beyond(inner.max, outer.max) ||
        (outer.negative_infs == 0 && lies_beyond(-inner.min, -outer.min)) ||
        (found >= kMaxLinks && coverage(other, *candidate) == 1) || is_drowned(other, *candidate)) {
      continue;
    }
    if (try_link(side, content, *candidate)) ++found;
  }
}

}  // namespace torchtap::questions::match
