#include "core/questions/match/flow.h"

#include <algorithm>

namespace torchtap::questions::match {
namespace {

// The standard deviation of a normalised tensor is the same whatever went in. So if both runs
// reduce a tensor in the same way, an equal number does not excuse that those tensors differ.
bool is_same_reduction(const std::array<MatchedRun, 2>& runs, const Link& link) {
  const auto value_of = [&](size_t side) -> const RunValue& {
    return runs[side].value_of(link.contents[side]);
  };
  const RunValue& a = value_of(kA);
  const RunValue& b = value_of(kB);
  return a.count() == 1 && a.op == b.op && a.inputs.size() == 1 && b.inputs.size() == 1 &&
         runs[kA].graph.values[a.inputs[0]].count() == runs[kB].graph.values[b.inputs[0]].count();
}

}  // namespace

std::vector<ValueState> follow_flow(const std::array<MatchedRun, 2>& runs, const Matching& matching,
                                    size_t side) {
  const std::vector<RunValue>& values = runs[side].graph.values;
  std::vector<ValueState> states(values.size());
  for (ValueId id = 0; id < values.size(); ++id) {
    const RunValue& value = values[id];
    ValueState& state = states[id];
    if (const auto content = runs[side].content_of[id]) {
      state.coverage = matching.coverage(side, *content);
      state.is_drowned = !state.is_matched() && matching.is_drowned(side, *content);
      state.is_known = !state.is_drowned;
      state.is_confirmed =
          std::ranges::any_of(matching.links_of(side, *content), [&](uint32_t number) {
            const Link& link = matching.links()[number];
            return link.is_telling && !is_same_reduction(runs, link);
          });
    }
    if (!value.moves || value.enters || state.coverage == 1) continue;
    // A concatenation has a match in part as soon as one piece has, which says nothing of the rest.
    double least = 1;
    for (const ValueId input : value.inputs) {
      if (values[input].is_float == value.is_float) least = std::min(least, states[input].coverage);
    }
    state.coverage = least == 0 ? 0 : std::max(least, state.coverage);
    state.is_confirmed &= least != 0;
  }

  for (size_t id = values.size(); id-- > 0;) {
    ValueState& state = states[id];
    state.is_exposed =
        !state.is_confirmed && (state.is_exposed || (values[id].is_output && !state.is_vindicated));
    if (!values[id].is_float) continue;
    for (const ValueId input : values[id].inputs) {
      states[input].is_exposed |= state.is_exposed;
      states[input].is_vindicated |= state.is_confirmed || state.is_vindicated;
    }
  }
  return states;
}

}  // namespace torchtap::questions::match
