#include "core/questions/match/match.h"

#include <algorithm>

#include "base/escape.h"
#include "core/questions/answer.h"
#include "core/questions/match/verdict.h"

namespace torchtap::questions::match {
namespace {

constexpr size_t kMaxRegionCalls = 400;
constexpr size_t kMaxListedValues = 4;

class AnswerWriter {
 public:
  AnswerWriter(const std::array<MatchedRun, 2>& runs, const Matching& matching,
               const Verdict& verdict)
      : runs_(runs), matching_(matching), verdict_(verdict) {
    if (!verdict.difference) return;
    difference_ = *verdict.difference;
    // Weights and inputs match too, but the computed values say how far the runs agree.
    std::set<const Link*> seen;
    std::erase_if(difference_.last_matches, [&](ValueId id) {
      const Link* link = best_link(id);
      return value(kB, id).is_source || !value(kB, id).is_float || link == nullptr ||
             value(kA, counterpart_in_a(*link)).is_source || !seen.insert(link).second;
    });
    std::ranges::reverse(difference_.last_matches);
    for (auto* list : {&difference_.last_matches, &difference_.unmatched_inputs}) {
      list->resize(std::min(list->size(), kMaxListedValues));
    }
  }

  void fetch_calls(Progress& progress) {
    size_t wanted = 0;
    for (const CallKey& key : difference_.region) {
      if (wanted++ < kMaxRegionCalls) calls_[kB].want(key);
    }
    const auto want = [&](size_t side, ValueId id) { calls_[side].want(value(side, id).call); };
    if (difference_.first) want(kB, *difference_.first);
    for (const size_t side : {kA, kB}) {
      if (difference_.pair) want(side, difference_.pair->values[side]);
    }
    for (const ValueId id : difference_.unmatched_inputs) want(kB, id);
    for (const ValueId id : difference_.last_matches) {
      want(kB, id);
      want(kA, counterpart_in_a(*best_link(id)));
    }
    for (const size_t side : {kA, kB}) calls_[side].fetch(runs_[side].graph.source.path, progress);
  }

  void write(JsonWriter& json) const {
    json.key("identical").boolean(!verdict_.difference);
    json.key("match").string("values");
    json.key("compared").string(matching_.by_summaries() ? "summaries" : "elements");
    json.key("kind").string_if(!verdict_.difference     ? OptionalText()
                               : difference_.ends_early ? "ends_early"
                               : difference_.is_random  ? "random_state"
                                                        : "no_match");
    write_call_of(json.key("first"), kB, difference_.first);
    std::vector<const KeptEntry*> region;
    for (const CallKey& key : difference_.region) {
      if (const KeptEntry* found = calls_[kB].find(key)) region.push_back(found);
    }
    std::ranges::sort(region, {}, [](const KeptEntry* kept) { return kept->entry.index; });
    json.key("region").array(
        region, [&](const KeptEntry* kept) { calls_[kB].write(json, kept->call.key); });
    json.key("region_calls").integer(difference_.region.size());
    const auto& pair = difference_.pair;
    write_call_of(json.key("a"), kA, pair ? std::optional(pair->values[kA]) : std::nullopt);
    write_call_of(json.key("b"), kB, pair ? std::optional(pair->values[kB]) : std::nullopt);
    json.key("error");
    pair ? write_error(json, *pair) : json.null();
    json.key("last_matches").objects(difference_.last_matches, [&](ValueId id) {
      const Link& link = *best_link(id);
      write_call_of(json.key("a"), kA, counterpart_in_a(link));
      write_call_of(json.key("b"), kB, id);
      json.key("error").real(link.error);
      json.key("layout").string(layout_of(link));
    });
    json.key("unmatched_inputs").objects(difference_.unmatched_inputs, [&](ValueId id) {
      const RunValue& input = value(kB, id);
      json.key("name").string_if(input.name.empty() ? OptionalText() : input.name);
      json.key("dtype").string(input.dtype);
      json.key("shape").integers(input.sizes);
      write_call_of(json.key("call"), kB, id);
    });
    write_counts(json.key("in_a"), kA);
    write_counts(json.key("in_b"), kB);
    calls_[kA].write_views(json.key("views_in_a"));
    calls_[kB].write_views(json.key("views_in_b"));
  }

 private:
  const RunValue& value(size_t side, ValueId id) const { return runs_[side].graph.values[id]; }
  ValueId counterpart_in_a(const Link& link) const {
    return runs_[kA].contents[link.contents[kA]].first;
  }

  const Link* best_link(ValueId id, size_t side = kB) const {
    const auto content = runs_[side].content_of[id];
    const Link* best = nullptr;
    for (const uint32_t number :
         content ? matching_.links_of(side, *content) : std::vector<uint32_t>()) {
      const Link& link = matching_.links()[number];
      const auto rank = [&](const Link& each) {
        return std::pair(each.error, layout_of(each) != "same");
      };
      if (best == nullptr || rank(link) < rank(*best)) best = &link;
    }
    return best;
  }

  std::string_view layout_of(const Link& link) const {
    const uint64_t of_a = value(kA, counterpart_in_a(link)).count();
    const uint64_t of_b = runs_[kB].value_of(link.contents[kB]).count();
    return of_b < of_a                    ? "part"
           : of_b > of_a                  ? "whole"
           : link.alignment.is_identity() ? "same"
                                          : "reordered";
  }

  void write_call_of(JsonWriter& json, size_t side, std::optional<ValueId> id) const {
    calls_[side].write(json, id ? std::optional(value(side, *id).call) : std::nullopt);
  }

  void write_error(JsonWriter& json, const Counterparts& pair) const {
    const size_t smaller = pair.smaller;
    const auto content_of = [&](size_t side) -> const Content& {
      return runs_[side].contents[runs_[side].content_of[pair.values[side]].value_or(0)];
    };
    const std::span<const float> small = content_of(smaller).reals;
    const std::span<const float> large = content_of(1 - smaller).reals;
    json.open('{');
    json.key("relative").real(pair.error);
    json.key("tolerance").real(pair.tolerance);
    json.key("near").boolean(pair.is_near);
    json.key("elements");
    if (small.empty() || large.empty()) {
      json.null();
      return json.close('}');
    }
    std::array<int64_t, 2> worst{};
    double largest = -1;
    uint64_t beyond = 0;
    const Metric metric = matching_.metric(content_of(smaller));
    pair.alignment.for_each(std::ssize(small), [&](int64_t position, int64_t place) {
      const double error = metric(small[position], large[place]);
      beyond += error > pair.tolerance ? 1 : 0;
      const double distance = error == 0 ? 0 : std::abs(double{small[position]} - large[place]);
      if (!(distance <= largest) && !std::isnan(largest)) {
        largest = distance;
        worst[smaller] = position;
        worst[1 - smaller] = place;
      }
      return true;
    });
    json.open('{');
    json.key("count").integer(small.size());
    json.key("beyond_tolerance").integer(beyond);
    json.key("largest").real(largest);
    for (const auto& [side, name, at] :
         {std::tuple{kA, "a", "position_in_a"}, {kB, "b", "position_in_b"}}) {
      json.key(name).real(content_of(side).reals[worst[side]]);
      json.key(at).integers(indices_of(worst[side], value(side, pair.values[side]).sizes));
    }
    json.close('}');
    json.close('}');
  }

  // Of the floating-point values that the run computes. Weights and inputs are left out.
  void write_counts(JsonWriter& json, size_t side) const {
    std::map<std::string_view, uint64_t> counts{
        {"values", 0},  {"matched", 0},         {"partly_matched", 0},   {"undecided", 0},
        {"outputs", 0}, {"matched_outputs", 0}, {"reordered_outputs", 0}};
    double largest_error = 0;
    for (ValueId id = 0; id < runs_[side].graph.values.size(); ++id) {
      const RunValue& each = value(side, id);
      const ValueState& state = verdict_.states[side][id];
      if (!runs_[side].content_of[id] || each.is_source || !each.is_float) continue;
      ++counts["values"];
      counts["matched"] += state.coverage == 1 ? 1 : 0;
      counts["partly_matched"] += state.is_partial() ? 1 : 0;
      counts["undecided"] += state.is_drowned ? 1 : 0;
      const Link* link = best_link(id, side);
      if (link != nullptr && link->is_telling) largest_error = std::max(largest_error, link->error);
      if (!each.is_output || state.is_vindicated) continue;
      ++counts["outputs"];
      counts["matched_outputs"] += state.is_matched() ? 1 : 0;
      if (link == nullptr || layout_of(*link) != "reordered") continue;
      const RunValue& other = runs_[1 - side].value_of(link->contents[1 - side]);
      counts["reordered_outputs"] += other.sizes == each.sizes && other.is_output ? 1 : 0;
    }
    json.open('{');
    for (const auto& [key, count] : counts) json.key(key).integer(count);
    json.key("largest_error").real(largest_error);
    json.close('}');
  }

  const std::array<MatchedRun, 2>& runs_;
  const Matching& matching_;
  const Verdict& verdict_;
  Difference difference_;
  std::array<CitedCalls, 2> calls_;
};

}  // namespace

std::string match_answer(const Request& request, Progress& progress) {
  std::array<MatchedRun, 2> runs;
  progress.begin_pass(0, 0);
  for (const size_t side : {kA, kB}) {
    const std::string& path = request.runs[side].path;
    if (!Reader(path).has_values()) {
      cannot_tell(in_quotes(path) + " holds no values; record both with `run --replayable`");
    }
    runs[side].graph = read_value_graph(request.runs[side], progress);
  }
  ElementFile file;
  read_contents(runs, request.executor, file, progress);
  const Matching matching(runs, request, progress);
  const Verdict verdict = judge_runs(runs, matching);

  AnswerWriter writer(runs, matching, verdict);
  progress.begin_pass(1, 1);
  writer.fetch_calls(progress);
  std::vector<std::string> warnings = runs[kA].graph.warnings;
  warnings.insert(warnings.end(), runs[kB].graph.warnings.begin(), runs[kB].graph.warnings.end());
  return make_answer(warnings, [&](JsonWriter& json) { writer.write(json); });
}

}  // namespace torchtap::questions::match
