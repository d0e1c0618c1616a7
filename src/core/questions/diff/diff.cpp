#include "core/questions/diff/diff.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/recent_map.h"
#include "core/questions/diff/alignment.h"
#include "core/questions/diff/hosts.h"
#include "core/questions/diff/lanes.h"

namespace torchtap::questions {
namespace {

constexpr size_t kMostExtraGroups = 100;
constexpr size_t kMostCauses = 6;
constexpr size_t kAlignedBefore = 30;
constexpr size_t kMostAligned = 100;

// How the contents of a storage came from calls that one run alone made.
struct Lineage {
  CallKey first;
  CallKey last;
  std::optional<CallKey> draw;
};

// A call, with the time on run B's clock.
using Moment = std::pair<uint64_t, CallKey>;

// One that a call of both runs has used.
struct ParameterState {
  StepTensor latest;
  uint64_t counterpart = 0;           // Its storage in the other run.
  std::optional<Moment> extra_write;  // The first since that call.
};

struct RunState {
  RecentMap<Lineage> lineages;
  RecentMap<CallKey> draws;  // Extra ones, by the state that they began from.
  RecentMap<bool> garbage;   // Storages whose difference stems from uninitialised memory.
  std::unordered_map<uint64_t, ParameterState> parameters;
  std::optional<Moment> trailing;        // The first extra since the last pair.
  std::vector<StepTensor> last_results;  // Of the last extra.
};

// What the comparisons of all lanes add to.
class DiffTally {
 public:
  DiffTally(DiffAnswer& answer, RunLanes& b) : answer_(answer), modules_(b.modules) {}

  void extra(RunCall call, uint64_t key, uint64_t count, bool listed) {
    answer_.extra_calls[call.run] += count;
    if (!listed) return;
    if (const auto known = groups_.find({call.run, key}); known != groups_.end()) {
      answer_.extras[known->second].count += count;
    } else if (groups_.size() < kMostExtraGroups) {
      groups_[{call.run, key}] = answer_.extras.size();
      answer_.extras.push_back({call, count});
    }
  }

  void pair(const DiffStep& a, const DiffStep& b, bool differs) {
    ++answer_.matched;
    const auto module = modules_.find(b.module);
    if (!answer_.values || module == modules_.end()) return;
    ModuleGrowth& row = module->second;
    ++row.calls;
    const double distance =
        a.keys[DiffStep::kExact] != b.keys[DiffStep::kExact] ? Comparer::distance(a, b) : 0;
    if ((differs || distance > 0) && row.differing == 0 && row.largest == 0) order_.push_back(&row);
    row.differing += differs ? 1 : 0;
    if (row.first == 0) row.first = distance;
    row.largest = std::max(row.largest, distance);
  }

  void finish(const std::string& path_b, Progress& progress) {
    for (const ModuleGrowth* row : order_) answer_.growth.push_back(*row);
    if (earliest_.empty()) return;
    std::vector<const Difference*> differences;
    differences.reserve(earliest_.size());
    for (const auto& [host, found] : earliest_) differences.push_back(&found.difference);
    const auto first = static_cast<ptrdiff_t>(first_among_hosts(differences, path_b, progress));
    Earliest& chosen = std::next(earliest_.begin(), first)->second;
    answer_.difference = std::move(chosen.difference);
    answer_.aligned = std::move(chosen.aligned);
  }

  // Whether it is the earliest so far on that host of run B.
  bool differ(size_t host, Difference difference) {
    const auto known = earliest_.find(host);
    if (known != earliest_.end() && difference.time_ns >= known->second.difference.time_ns) {
      return false;
    }
    earliest_[host] = {std::move(difference), {}};
    return true;
  }

  void align(size_t host, const std::deque<AlignedCalls>& calls) {
    earliest_[host].aligned.assign(calls.begin(), calls.end());
  }

 private:
  struct Earliest {
    Difference difference;
    std::vector<AlignedCalls> aligned;
  };

  DiffAnswer& answer_;
  std::map<size_t, Earliest> earliest_;  // By host.
  std::map<uint64_t, ModuleGrowth>& modules_;
  std::map<std::pair<size_t, uint64_t>, size_t> groups_;
  std::vector<const ModuleGrowth*> order_;
};

class LaneComparison {
 public:
  LaneComparison(std::array<LaneWindow, 2>& lanes, const Comparer& comparer, bool values,
                 DiffTally& tally)
      : lanes_(lanes), comparer_(comparer), values_(values), tally_(tally) {}

  void run() {
    while (true) {
      const DiffStep* a = lanes_[0].at(0);
      const DiffStep* b = lanes_[1].at(0);
      if (a == nullptr && b == nullptr) break;
      if (b != nullptr) now_ns_ = b->time_ns;
      const Move move = a != nullptr && b != nullptr ? next_move(lanes_, comparer_, parted_)
                                                     : Move{false, a == nullptr ? size_t{1} : 0, 1};
      if (move.pair) {
        pair(*a, *b);
        for (LaneWindow& lane : lanes_) lane.pop();
        continue;
      }
      for (size_t count = 0; count < std::max<size_t>(move.extras, 1); ++count) {
        extra(move.run, *lanes_[move.run].at(0));
        lanes_[move.run].pop();
      }
    }
    if (!parted_) finish();
    if (earliest_) tally_.align(lanes_[1].lane().host, aligned_);
  }

 private:
  void part(Difference difference) {
    parted_ = true;
    difference.process = lanes_[1].lane().process_key;
    earliest_ = tally_.differ(lanes_[1].lane().host, std::move(difference));
  }

  void keep(const AlignedCalls& calls) {
    if (aligned_.size() < kMostAligned) aligned_.push_back(calls);
    if (!parted_ && aligned_.size() > kAlignedBefore) aligned_.pop_front();
  }

  void extra(size_t run, const DiffStep& step) {
    AlignedCalls alone;
    alone.calls[run] = step.call;
    keep(alone);
    tally_.extra({run, step.call}, step.keys[DiffStep::kSameLine], 1, !parted_);
    if (parted_) return;
    if (!values_) return part({DifferenceKind::kStructure, {run, step.call}, {}, {}, now_ns_});

    RunState& state = runs_[run];
    if (!state.trailing) state.trailing = {now_ns_, step.call};
    Lineage lineage{step.call, step.call, {}};
    bool garbage = false;
    for (const StepTensor& input : step.inputs) {
      if (input.values.state == TensorValues::State::kUnchecked) continue;
      garbage = garbage || is_garbage(run, input);
      if (const Lineage* earlier = state.lineages.find(input.storage)) {
        lineage.first = std::min(lineage.first, earlier->first);
        if (!lineage.draw) lineage.draw = earlier->draw;
      }
    }
    if (step.random_state != 0) {
      state.draws[step.random_state] = step.call;
      if (!lineage.draw) lineage.draw = step.call;
    }
    state.last_results = step.outputs;
    if (step.reads_out) return;
    for (const StepTensor& output : step.outputs) {
      state.lineages[output.storage] = lineage;
      if (garbage) state.garbage[output.storage] = true;
      const auto parameter =
          output.written ? state.parameters.find(output.storage) : state.parameters.end();
      if (parameter == state.parameters.end() || !output.values.checked()) continue;
      parameter->second.latest = output;
      if (!parameter->second.extra_write) parameter->second.extra_write = {now_ns_, step.call};
    }
  }

  bool is_garbage(size_t run, const StepTensor& tensor) {
    return tensor.values.has(TensorValues::kUninitialised) ||
           (!runs_[run].garbage.empty() && runs_[run].garbage.find(tensor.storage) != nullptr);
  }

  void pair(const DiffStep& a, const DiffStep& b) {
    // A draw from a shifted state can give the same result by chance.
    if (a.random_state != b.random_state) {
      if (!shifting_draw_) shifting_draw_ = shifting_draw(a, b);
    } else if (a.random_state != 0) {
      shifting_draw_.reset();
    }
    const bool same = values_ ? comparer_.same_results(a, b)
                              : a.keys[DiffStep::kExact] == b.keys[DiffStep::kExact];
    const bool excused = !same && !parted_ && !judge(a, b);
    if (same) lines_agree_ = a.keys[DiffStep::kSameLine] == b.keys[DiffStep::kSameLine];
    tally_.pair(a, b, !same && !excused);
    keep({{a.call, b.call}, !same && !excused});
    if (parted_) return;
    remember(runs_[0], a, b, excused);
    remember(runs_[1], b, a, excused);
  }

  static void remember(RunState& state, const DiffStep& step, const DiffStep& other, bool excused) {
    state.trailing.reset();
    for (const auto tensors : {&DiffStep::inputs, &DiffStep::outputs}) {
      for (size_t index = 0; index < std::min((step.*tensors).size(), (other.*tensors).size());
           ++index) {
        const StepTensor& mine = (step.*tensors)[index];
        const StepTensor& theirs = (other.*tensors)[index];
        if (!mine.values.checked()) continue;
        if ((mine.values.has(TensorValues::kParameter) &&
             theirs.values.has(TensorValues::kParameter)) ||
            (mine.written && state.parameters.contains(mine.storage))) {
          state.parameters[mine.storage] = {mine, theirs.storage, {}};
        }
      }
    }
    if (step.reads_out) return;
    for (const StepTensor& output : step.outputs) {
      state.lineages.erase(output.storage);
      if (excused) state.garbage[output.storage] = true;
    }
  }

  // The results differ. Says whether that is a real difference, and if so reports it.
  bool judge(const DiffStep& a, const DiffStep& b) {
    if (each_logs_its_own(a, b)) return false;
    Difference difference{DifferenceKind::kResult, {1, b.call}, {{a.call, b.call}}, {}, b.time_ns};
    bool inputs = a.inputs.size() != b.inputs.size();
    bool garbage = false;
    std::optional<RunCall> draw;
    for (size_t index = 0; index < std::min(a.inputs.size(), b.inputs.size()); ++index) {
      const std::array<const StepTensor*, 2> both{&a.inputs[index], &b.inputs[index]};
      if (comparer_.same(*both[0], *both[1])) continue;
      if (both[0]->shape == both[1]->shape &&
          (is_garbage(0, *both[0]) || is_garbage(1, *both[1]))) {
        garbage = true;
        continue;
      }
      inputs = true;
      difference.input_storages.push_back(both[1]->storage);
      for (const size_t run : {1, 0}) {
        const Lineage* lineage = runs_[run].lineages.find(both[run]->storage);
        if (lineage == nullptr || difference.causes.size() >= kMostCauses) continue;
        if (lineage->first != lineage->last) difference.causes.push_back({run, lineage->first});
        difference.causes.push_back({run, lineage->last});
        if (!draw && lineage->draw) draw = {run, *lineage->draw};
      }
    }
    std::ranges::sort(difference.input_storages);
    const bool shifted = a.random_state != b.random_state;
    if (shifted && !draw) draw = shifting_draw_;

    if (draw && a.arguments == b.arguments) {
      difference.kind = DifferenceKind::kRandomState;
      difference.first = *draw;
    } else if (comparer_.exact() &&
               (dtypes_differ(a.inputs, b.inputs) || dtypes_differ(a.outputs, b.outputs))) {
      difference.kind = DifferenceKind::kDtype;
    } else if (a.arguments != b.arguments) {
      difference.kind = DifferenceKind::kArguments;
    } else if (inputs ||
               (a.inputs.size() == 1 && !a.inputs[0].values.checked() && !shifted && values_)) {
      difference.kind = DifferenceKind::kInputs;
    } else if (shifted) {
      difference.kind = DifferenceKind::kRandomState;
    } else if (garbage || only_scratch_differs(a, b)) {
      // It matters only once the program looks at what was computed from it.
      const auto raw = [](const DiffStep& step) {
        return step.inputs.empty() || step.inputs[0].values.has(TensorValues::kUninitialised);
      };
      if (!b.reads_out || raw(a) || raw(b)) return false;
      difference.kind = DifferenceKind::kUninitialised;
    }
    part(std::move(difference));
    return true;
  }

  // Two lines read out what extra calls have computed.
  bool each_logs_its_own(const DiffStep& a, const DiffStep& b) {
    const auto reads_extra = [this](size_t run, const DiffStep& step) {
      return step.reads_out && !step.inputs.empty() &&
             runs_[run].lineages.find(step.inputs[0].storage) != nullptr;
    };
    return a.keys[DiffStep::kSameLine] != b.keys[DiffStep::kSameLine] && reads_extra(0, a) &&
           reads_extra(1, b) && lines_agree_;
  }

  // The extra draw that began from the state which the other run still has.
  std::optional<RunCall> shifting_draw(const DiffStep& a, const DiffStep& b) {
    if (const CallKey* draw = runs_[1].draws.find(a.random_state)) return RunCall{1, *draw};
    if (const CallKey* draw = runs_[0].draws.find(b.random_state)) return RunCall{0, *draw};
    return std::nullopt;
  }

  static bool dtypes_differ(const std::vector<StepTensor>& a, const std::vector<StepTensor>& b) {
    return a.size() == b.size() &&
           !std::ranges::equal(a, b, {}, &StepTensor::dtype, &StepTensor::dtype);
  }

  bool only_scratch_differs(const DiffStep& a, const DiffStep& b) const {
    return values_ && a.scalars == b.scalars &&
           std::ranges::equal(a.outputs, b.outputs, [this](const auto& left, const auto& right) {
             return comparer_.same(left, right) || left.values.has(TensorValues::kUninitialised);
           });
  }

  // No call of both runs differs, but what follows the last of them may.
  void finish() {
    bool ends_alike = false;
    for (const size_t run : {1, 0}) {
      std::vector<Moment> writes;
      for (const auto& [storage, parameter] : runs_[run].parameters) {
        const auto other = runs_[1 - run].parameters.find(parameter.counterpart);
        if (!parameter.extra_write || other == runs_[1 - run].parameters.end()) continue;
        if (comparer_.same(parameter.latest, other->second.latest)) {
          ends_alike = true;  // As when two kinds of optimizer make the same update.
        } else {
          writes.push_back(*parameter.extra_write);
        }
      }
      if (writes.empty()) continue;
      const auto [time_ns, write] = std::ranges::min(writes);
      return part({DifferenceKind::kExtraWrite, {run, write}, {}, {}, time_ns});
    }
    const auto& [a, b] = runs_;
    ends_alike = ends_alike || std::ranges::equal(a.last_results, b.last_results,
                                                  [this](const auto& left, const auto& right) {
                                                    return comparer_.same(left, right);
                                                  });
    if (a.trailing && b.trailing && !ends_alike) {
      part({DifferenceKind::kStructure,
            {1, b.trailing->second},
            {},
            {{0, a.trailing->second}},
            b.trailing->first});
    }
  }

  std::array<LaneWindow, 2>& lanes_;
  const Comparer& comparer_;
  bool values_;
  DiffTally& tally_;
  std::array<RunState, 2> runs_;
  std::optional<RunCall> shifting_draw_;
  bool lines_agree_ = true;  // Whether the last pair with equal results was of one line.
  bool parted_ = false;
  bool earliest_ = false;  // Whether no lane before this one parts sooner.
  std::deque<AlignedCalls> aligned_;
  uint64_t now_ns_ = 0;  // On run B's clock.
};

}  // namespace

DiffAnswer compare_runs(const std::array<RunChoice, 2>& runs, std::optional<Tolerance> tolerance,
                        Progress& progress) {
  DiffAnswer answer;
  const std::array<bool, 2> has_values{Reader(runs[0].path).has_values(),
                                       Reader(runs[1].path).has_values()};
  answer.values = has_values[0] && has_values[1];
  std::array<RunLanes, 2> lanes;
  const auto read_lanes = [&](bool split) {
    for (const size_t run : {0, 1}) {
      progress.begin_pass(0.2 * static_cast<double>(run), 0.2 * static_cast<double>(run + 1));
      lanes[run] = RunLanes::read(runs[run], answer.values, split, progress);
    }
  };
  read_lanes(false);
  if (lanes[0].has_autograd_thread() != lanes[1].has_autograd_thread()) read_lanes(true);
  for (const size_t run : {0, 1}) {
    answer.unchecked += lanes[run].unchecked;
    for (const std::string& warning : lanes[run].warnings) {
      answer.warnings.push_back((run == 0 ? "run A: " : "run B: ") + warning);
    }
  }

  const Comparer comparer(answer.values ? tolerance : std::nullopt);
  DiffTally tally(answer, lanes[1]);
  progress.begin_pass(0.4, 0.8);
  // Two runs of one rank each are compared whatever their numbers, as those of two SLURM tasks.
  const bool by_rank = lanes[0].has_several_ranks() || lanes[1].has_several_ranks();
  for (const auto& [a, b] : pair_lanes(lanes[0], lanes[1], by_rank)) {
    if (a == nullptr || b == nullptr) {
      const Lane& lane = a != nullptr ? *a : *b;
      const RunCall first{a != nullptr ? size_t{0} : 1, lane.first_call};
      tally.extra(first, lane.opening, lane.steps, true);
      // A helper thread may come and go, but not the main thread of a rank.
      if (!answer.values ||
          (lane.process == 0 && lane.thread == 0 && lane.part != Lane::Part::kNodes)) {
        tally.differ(0, {DifferenceKind::kStructure, first, {}, {}, UINT64_MAX});
      }
    } else if (a->whole == b->whole) {
      answer.matched += a->steps;
    } else {
      std::array<LaneWindow, 2> windows{LaneWindow(runs[0].path, *a, answer.values, progress),
                                        LaneWindow(runs[1].path, *b, answer.values, progress)};
      LaneComparison(windows, comparer, answer.values, tally).run();
    }
  }
  tally.finish(runs[1].path, progress);
  return answer;
}

}  // namespace torchtap::questions
