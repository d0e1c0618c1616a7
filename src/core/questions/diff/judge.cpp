#include "core/questions/diff/judge.h"

#include <algorithm>
#include <utility>

namespace torchtap::questions {
namespace {

constexpr size_t kRememberedStorages = size_t{1} << 16;
constexpr uint64_t kMovesBetweenChecks = 64;

bool has_known_results(const DiffCall& a, const DiffCall& b) {
  return !b.collective && std::ranges::equal(a.outputs, b.outputs, Comparer::comparable);
}

bool has_identical_inputs(const DiffCall& a, const DiffCall& b) {
  return std::ranges::equal(
      a.inputs, b.inputs, [](const DiffTensor& left, const DiffTensor& right) {
        return !left.read || (Comparer::comparable(left, right) &&
                              left.values.summary.hash == right.values.summary.hash);
      });
}

// Equal indices or booleans say little about the numbers that they were computed from.
bool loses_precision(const DiffCall& call, const std::vector<ChangedInput>& changed) {
  return std::ranges::none_of(call.outputs, &DiffTensor::floating) &&
         std::ranges::any_of(
             changed, [&](const ChangedInput& input) { return call.inputs[input.index].floating; });
}

// How the pair hands values to the program, if it does.
std::optional<OutputKind> output_of(const DiffCall& a, const DiffCall& b) {
  if (b.collective) return OutputKind::kSent;
  if (b.output) return b.output;
  const bool has_no_tensor = a.outputs.empty() || b.outputs.empty();
  return has_no_tensor && (a.scalars != b.scalars || a.raised != b.raised)
             ? std::optional(OutputKind::kReadOut)
             : std::nullopt;
}

}  // namespace

Judge::Judge(const Comparison& comparison, bool in_order)
    : comparison_(comparison),
      comparer_(comparison.comparer),
      values_(comparison.runs[0].basis.values),
      in_order_(in_order),
      blame_(comparer_, values_),
      parameters_(comparer_, suspects_),
      endings_(comparer_),
      versions_{Versions(kRememberedStorages), Versions(kRememberedStorages)} {}

void Judge::reach(const DiffCall& b) {
  now_ns_ = b.time_ns;
  judged_ = comparison_.runs[1].judged.contains(b.key);
}

bool Judge::reads_suspect(size_t run, const DiffCall& call) {
  return std::ranges::any_of(call.inputs, [&](const DiffTensor& input) {
    return versions_[run].latest(input.memory, [](const SharedProvenance& from) {
      return from->suspect != nullptr;
    }) != nullptr;
  });
}

void Judge::clear_inputs() {
  inputs_.changed.clear();
  inputs_.carried.clear();
  inputs_.equal.clear();
  inputs_.suspect = nullptr;
}

// Returns the newest provenance of the input.
const Provenance* Judge::carry(size_t run, const DiffTensor& input) {
  const Provenance* newest = nullptr;
  versions_[run].visit(input.memory, [&](const Versions::Version& version) {
    const SharedProvenance& from = inputs_.carried.emplace_back(version.value);
    if (newest == nullptr) newest = from.get();
    if (from->suspect &&
        (!inputs_.suspect || from->suspect->standing() < inputs_.suspect->standing())) {
      inputs_.suspect = from->suspect;
    }
  });
  return newest;
}

// For an input that is the same in both runs, wherever it comes from.
void Judge::accept(size_t run, const DiffTensor& input) {
  const size_t before = inputs_.equal.size();
  versions_[run].visit(input.memory, [&](const Versions::Version& version) {
    if (version.value->fork) version.value->fork->joined = true;
    if (input.values.checked() && input.memory.region.covers(version.region))
      inputs_.equal.push_back(version.value);
  });
  if (inputs_.equal.size() != before) versions_[run].overwrite(input.memory);
}

void Judge::examine(const DiffCall& a, const DiffCall& b) {
  clear_inputs();
  const size_t common = std::min(a.inputs.size(), b.inputs.size());
  for (size_t index = 0; index < common; ++index) {
    const DiffTensor& left = a.inputs[index];
    const DiffTensor& right = b.inputs[index];
    const bool same = comparer_.same(left, right);
    if (same && Comparer::comparable(left, right)) {
      accept(0, left);
      accept(1, right);
    } else if (!same || left.read || b.collective) {
      const std::array from{carry(0, left), carry(1, right)};
      const auto is_uninitialised = [](const DiffTensor& tensor, const Provenance* origin) {
        return tensor.values.has(TensorValues::kUninitialised) ||
               (origin != nullptr && origin->uninitialised);
      };
      if (!same) {
        inputs_.changed.push_back(
            {index, from,
             left.shape == right.shape &&
                 (is_uninitialised(left, from[0]) || is_uninitialised(right, from[1]))});
      }
    }
  }
  for (size_t index = common; index < a.inputs.size(); ++index) carry(0, a.inputs[index]);
  for (size_t index = common; index < b.inputs.size(); ++index) carry(1, b.inputs[index]);
}

void Judge::mark_inputs_read() {
  for (const SharedProvenance& from : inputs_.carried) suspects_.mark_read(*from);
}

SharedSuspect Judge::open_suspect(Finding finding, const DiffCall& a, const DiffCall& b) {
  finding.move = move_;
  // At the edge of a window, the threads of a pool can be at different pieces of work.
  const bool quiet =
      a.feeds || b.feeds || (comparison_.partial && !in_order_ && finding.unexplained());
  const bool of_kernel =
      finding.difference.kind == DifferenceKind::kResult && has_identical_inputs(a, b);
  auto suspect = std::make_shared<Suspect>(
      Suspect{std::move(finding), a.site() == b.site(), quiet, b.draws_seed});
  // One kernel with two results is no rewrite, even if later rounding hides it.
  if (of_kernel) suspects_.pin(suspect);
  return suspect;
}

// The suspect that the pair carries on, or a new one. Null if it is `excused` or is not judged.
SharedSuspect Judge::suspect_for(const DiffCall& a, const DiffCall& b, bool& excused) {
  const SharedSuspect& carried = inputs_.suspect;
  if (carried && !carried->rejoined) return carried;
  const auto has_own_cause = [](const ChangedInput& input) {
    return std::ranges::none_of(
        input.from, [](const Provenance* from) { return from != nullptr && from->suspect; });
  };
  if (carried && a.arguments == b.arguments &&
      std::ranges::none_of(inputs_.changed, has_own_cause)) {
    // Only a part of its results had led to equal values. Backward reads old results of any
    // rewrite.
    if (carried->same_line && b.phase != Phase::kBackward) carried->rejoined = false;
    return carried;
  }
  std::optional<Finding> finding = blame_.of(a, b, inputs_.changed);
  excused = !finding;
  if (!finding || suspects_.confirmed()) return finding ? suspects_.confirmed() : nullptr;
  // A draw of another size moves the generator on by another amount, even if nothing reads it.
  const Difference& difference = finding->difference;
  if (difference.kind == DifferenceKind::kRandomState && difference.first.key == b.key &&
      last_draw_)
    return last_draw_;
  differed_unjudged_ = differed_unjudged_ || !judged_;
  return judged_ ? open_suspect(std::move(*finding), a, b) : nullptr;
}

// Run A has `print(x.mean().item())` where run B has `print(x.std().item())` on another line.
// The two `item` calls are paired, but each only logs what its own extra calls computed.
bool Judge::each_logs_its_own(const DiffCall& a, const DiffCall& b) const {
  const auto is_extra = [](const Provenance* from) { return from != nullptr && from->lineage; };
  return b.output && a.site() != b.site() && lines_agree_ && !inputs_.suspect &&
         !inputs_.changed.empty() && std::ranges::all_of(inputs_.changed[0].from, is_extra);
}

SharedProvenance Judge::provenance_of(size_t run, const DiffCall& call,
                                      const SharedSuspect& suspect) const {
  auto made =
      std::make_shared<Provenance>(Provenance{.run = run,
                                              .suspect = suspect,
                                              .start = {now_ns_, call.key, move_},
                                              .site = call.site(),
                                              .setup = call.setup && !comparison_.filtered});
  for (const SharedProvenance& from : inputs_.carried) {
    if (from->run == run && from->start.move < made->start.move) made->start = from->start;
  }
  return made;
}

void Judge::overwrite(size_t run, const DiffTensor& result) {
  if (!result.written || !result.values.checked()) return;
  versions_[run].visit(result.memory, [&](const Versions::Version& version) {
    if (result.memory.region.covers(version.region)) suspects_.mark_read(*version.value);
  });
  versions_[run].overwrite(result.memory);
}

void Judge::write(const DiffTensor& result, const SharedProvenance& from) {
  overwrite(from->run, result);
  versions_[from->run].write(result.memory, from);
  if (!in_order_ && from->run == 1 && from->suspect) {
    by_result_[result.memory.storage] = from->suspect;
    by_result_[result.values.summary.hash] = from->suspect;
  }
}

void Judge::write_results(const DiffCall& a, const DiffCall& b, const SharedSuspect& suspect,
                          bool uninitialised) {
  if (b.output) return;
  const auto is_equal = [&](size_t index) {
    return index < std::min(a.outputs.size(), b.outputs.size()) &&
           Comparer::comparable(a.outputs[index], b.outputs[index]) &&
           comparer_.same(a.outputs[index], b.outputs[index]);
  };
  for (const size_t run : {0, 1}) {
    const DiffCall& call = run == 0 ? a : b;
    SharedProvenance made;
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      if ((!suspect && !uninitialised) || is_equal(index)) {
        overwrite(run, call.outputs[index]);
        continue;
      }
      if (!made) {
        made = provenance_of(run, call, suspect);
        made->uninitialised = uninitialised;
        // A normalisation can give the same result from other inputs. Only backward needs the rest.
        if (index == 0 || inputs_.changed.empty() || call.outputs[0].written)
          suspects_.mark_unread(*made);
      }
      write(call.outputs[index], made);
    }
  }
}

void Judge::note_rewrite(const DiffCall& b) {
  std::array<const Provenance*, 2> first{};
  for (const auto* list : {&inputs_.carried, &inputs_.equal}) {
    for (const SharedProvenance& from : *list) {
      if (from->suspect && from->suspect->ends_unread()) return;
      if (from->suspect) from->suspect->rejoined = true;
      const Provenance*& known = first[from->run];
      if (!from->uninitialised && (known == nullptr || from->start.move < known->start.move))
        known = from.get();
    }
  }
  const auto runs =
      std::ranges::count_if(first, [](const Provenance* from) { return from != nullptr; });
  if (runs < (inputs_.changed.empty() ? 2 : 1) || !judged_ || suspects_.confirmed()) return;
  Rewrite rewrite{{}, b.key, 1, now_ns_};
  uint64_t key = 0;
  for (const size_t run : {0, 1}) {
    if (first[run] == nullptr) continue;
    rewrite.first[run] = first[run]->start.key;
    key = mix(key + run, first[run]->site);
  }
  comparison_.tally->rewrite(rewrite, key);
}

// Returns the suspect of a parameter that differs nonetheless.
SharedSuspect Judge::judge_same(const DiffCall& a, const DiffCall& b) {
  lines_agree_ = a.site() == b.site();
  const bool known = has_known_results(a, b);
  const auto is_traced = [](const ChangedInput& input) {
    return !input.uninitialised && (input.from[0] != nullptr || input.from[1] != nullptr);
  };
  const bool sends_other = b.collective && ((inputs_.suspect && !inputs_.suspect->rejoined) ||
                                            std::ranges::any_of(inputs_.changed, is_traced));
  const bool has_other_parameter =
      std::ranges::any_of(inputs_.changed, [&](const ChangedInput& input) {
        return !input.uninitialised &&
               FinalParameters::are_counterparts(a.inputs[input.index], b.inputs[input.index]);
      });
  bool excused = false;
  const SharedSuspect suspect =
      sends_other || has_other_parameter ? suspect_for(a, b, excused) : nullptr;
  if (suspect && sends_other) suspects_.confirm(suspect, Output{OutputKind::kSent, {1, b.key}});
  if (b.seeds_backward && inputs_.suspect && !inputs_.changed.empty()) {
    suspects_.confirm(inputs_.suspect, Output{OutputKind::kLoss, {1, b.key}});
  }
  write_results(a, b, known ? nullptr : inputs_.suspect, false);
  if (!loses_precision(b, inputs_.changed) && !b.output) mark_inputs_read();
  if (known && !suspect) note_rewrite(b);
  return suspect;
}

SharedSuspect Judge::judge_different(const DiffCall& a, const DiffCall& b, bool& excused) {
  const SharedSuspect suspect = suspect_for(a, b, excused);
  const std::optional<OutputKind> output = output_of(a, b);
  if (suspect && !values_) {
    suspects_.confirm(suspect, std::nullopt);
  } else if (suspect && output && !(suspect->seed && *output == OutputKind::kReadOut)) {
    const SharedName name =
        inputs_.changed.empty() ? nullptr : b.inputs[inputs_.changed[0].index].name;
    // A resumed job may log a mean over fewer steps. That must not hide a difference in training.
    if (comparison_.resumed && *output == OutputKind::kReadOut && b.phase != Phase::kOptimizer) {
      std::optional<Output>& reached = suspect->finding.difference.output;
      if (!reached) reached = Output{*output, {1, b.key}, name};
      suspects_.pin(suspect);
    } else {
      suspects_.confirm(suspect, Output{*output, {1, b.key}, name});
    }
  }
  if (suspect && !b.output && !b.draws_seed) suspect->seed = false;
  write_results(a, b, suspect, excused);
  mark_inputs_read();
  return suspect;
}

bool Judge::pair(const DiffCall& a, const DiffCall& b) {
  const bool same =
      values_ ? comparer_.same_results(a, b) : a.keys[DiffCall::kExact] == b.keys[DiffCall::kExact];
  bool excused = false;
  if (!settled_) {
    blame_.see_pair(a, b);
    examine(a, b);
    for (const SharedProvenance& from : inputs_.equal) suspects_.mark_read(*from);
    if (!same && each_logs_its_own(a, b)) {
      excused = true;
      for (const SharedProvenance& from : inputs_.carried) {
        if (!from->fork) continue;
        if (auto& branch = from->fork->branches[from->run]) branch->read_out = true;
      }
      endings_.see_pair(a, b, move_);
    } else {
      for (const SharedProvenance& from : inputs_.carried) {
        if (from->fork) from->fork->joined = true;
      }
      const SharedSuspect suspect = same ? judge_same(a, b) : judge_different(a, b, excused);
      if (in_order_ && b.random_state != 0 && a.random_state == b.random_state)
        last_draw_ = same ? nullptr : suspect;
      if (judged_) parameters_.see_pair(a, b, suspect);
      if (in_order_) endings_.see_pair(a, b, move_);
    }
  }
  if (judged_) comparison_.tally->pair(a, b, !same && !excused);
  end_move();
  return !same && !excused;
}

void Judge::follow_extra(size_t run, const DiffCall& call) {
  blame_.see_extra(run, call);
  clear_inputs();
  bool uninitialised = false;
  for (const DiffTensor& input : call.inputs) {
    if (!input.read) continue;
    const Provenance* from = carry(run, input);
    uninitialised = uninitialised || input.values.has(TensorValues::kUninitialised) ||
                    (from != nullptr && from->uninitialised);
  }
  const SharedProvenance made = provenance_of(run, call, inputs_.suspect);
  made->uninitialised = uninitialised;
  Lineage& lineage = made->lineage.emplace(Lineage{call.key, call.key, {}, {}});
  std::vector<std::shared_ptr<Fork>> forks;
  for (const SharedProvenance& from : inputs_.carried) {
    if (from->fork) forks.push_back(from->fork);
    if (!from->lineage) continue;
    lineage.first = std::min(lineage.first, from->lineage->first);
    if (!lineage.draw) lineage.draw = from->lineage->draw;
    if (!lineage.change) lineage.change = from->lineage->change;
  }
  if (!lineage.draw && call.random_state != 0) lineage.draw = call.key;
  // `x * torch.tensor(8.0)` changes `x` in its second call.
  if (!lineage.change && !call.copies && std::ranges::any_of(call.inputs, &DiffTensor::read) &&
      !call.wraps_data)
    lineage.change = call.key;

  const Moment now{now_ns_, call.key, move_};
  if (judged_ && in_order_) made->fork = endings_.see_extra(run, call, now, std::move(forks));
  if (judged_ && parameters_.see_extra(run, call, now, inputs_.suspect) && made->fork)
    made->fork->joined = true;
  if (call.output) {
    // What only one run logs is a consequence only if the same line has computed something else.
    if (inputs_.suspect && (!inputs_.suspect->same_line || inputs_.suspect->seed))
      mark_inputs_read();
    return;
  }
  suspects_.mark_unread(*made);
  for (const DiffTensor& result : call.outputs) write(result, made);
  mark_inputs_read();
}

void Judge::extra(size_t run, const DiffCall& call) {
  const bool counts = judged_ && !call.event && !(call.feeds && comparison_.partial);
  if (counts)
    comparison_.tally->extra({{run, call.key}, 1, now_ns_}, call.site(), !suspects_.confirmed());
  if (counts && values_ && !suspects_.confirmed())
    comparison_.tally->see_results(run, call.site(), call.keys[DiffCall::kExact]);
  if (values_ && !settled_) {
    follow_extra(run, call);
  } else if (!values_ && counts && !call.feeds && !suspects_.confirmed()) {
    Finding finding{{DifferenceKind::kStructure, {run, call.key}}, move_};
    finding.difference.time_ns = now_ns_;
    suspects_.confirm(std::make_shared<Suspect>(Suspect{std::move(finding)}), std::nullopt);
  }
  end_move();
}

void Judge::agree(size_t run, const DiffCall& call) {
  clear_inputs();
  for (const DiffTensor& input : call.inputs) carry(run, input);
  if (std::ranges::any_of(call.outputs, &DiffTensor::floating) ||
      std::ranges::none_of(call.inputs, &DiffTensor::floating))
    mark_inputs_read();
}

void Judge::end_move() {
  if (++move_ % kMovesBetweenChecks == 0 && !settled_) settled_ = suspects_.settled();
}

const Finding* Judge::explain(const Finding& later) {
  for (const uint64_t link : later.links) {
    if (const SharedSuspect* suspect = by_result_.find(link)) return &(*suspect)->finding;
  }
  const Suspect* suspect = suspects_.explaining();
  return suspect != nullptr && suspect->finding.difference.time_ns < later.difference.time_ns
             ? &suspect->finding
             : nullptr;
}

EarliestFindings Judge::finish() {
  if (settled_) return suspects_.earliest();
  FinalParameters::Ending parameters = parameters_.finish();
  if (parameters.updated) comparison_.tally->note_updated_parameters();
  EarliestFindings earliest = suspects_.earliest();
  if (!earliest.confirmed) earliest.confirmed = std::move(parameters.extra_write);
  if (!earliest.unread && in_order_)
    earliest.unread = endings_.finish(parameters.alike, comparison_.died);
  return earliest;
}

}  // namespace torchtap::questions
