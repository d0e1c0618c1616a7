#include "core/questions/memory/checkpointing.h"

#include "base/text/strings.h"

namespace torchtap::questions::memory {
namespace {

// These bound the memory and the time that a prediction takes.
constexpr size_t kMaxStepCalls = 1'000'000;
constexpr size_t kMaxPlayedCalls = 500'000'000;
constexpr size_t kMaxNestedRuns = 8;

bool is_digit(char character) { return character >= '0' && character <= '9'; }

// "layer*.*" for "layer2.0".
std::string pattern_of(std::string_view module) {
  Strings parts;
  for (std::string_view part : split(module, '.')) {
    const size_t length = part.size();
    while (!part.empty() && is_digit(part.back())) part.remove_suffix(1);
    parts.push_back(concat({part, part.size() < length ? "*" : ""}));
  }
  return join(parts, ".");
}

}  // namespace

void CheckpointPlanner::add(const PoolMoment& moment, const Call& call) {
  if (call.context.step != peak_.call->step) {
    if (call.setup || call.phase() == Phase::kOptimizer) floor_ = std::max(floor_, moment.bytes);
    return;
  }
  if (!call.at(Level::kOp) && moment.tick != peak_.tick) return;
  too_long_ |= levels_.size() == kMaxStepCalls;
  if (too_long_) return;
  levels_.push_back({moment.tick, moment.call->position, moment.bytes});
  const size_t index = levels_.size() - 1;
  const bool backward = call.phase() == Phase::kBackward;
  if (backward && !in_backward_) backward_starts_.push_back(index);
  in_backward_ = backward;
  compiled_ |= call.compiled();
  if (call.phase() == Phase::kForward && !call.setup) return add_forward(*moment.call->place, call);

  open_runs_.clear();
  const auto builders = builders_.find(call.context.node);
  if (builders == builders_.end()) return;
  for (const size_t number : builders->second) {
    runs_[number].backward_first = std::min(runs_[number].backward_first, index);
    runs_[number].backward_last = index;
  }
}

void CheckpointPlanner::add_forward(const CallPlace& place, const Call& call) {
  // Another thread may be loading data meanwhile.
  if (!place.module && !open_runs_.empty() && runs_[open_runs_[0]].stream != call.key.stream)
    return;
  const std::string_view path = place.module.value_or("");
  const size_t index = levels_.size() - 1;
  size_t depth = 0;
  for (size_t end = 1; end <= path.size() && depth < kMaxNestedRuns; ++end) {
    if (!is_digit(path[end - 1]) || (end < path.size() && path[end] != '.')) continue;
    const std::string_view module = path.substr(0, end);
    if (depth == open_runs_.size() || runs_[open_runs_[depth]].module != module) {
      open_runs_.resize(depth);
      open_runs_.push_back(runs_.size());
      runs_.push_back({module, call.key.stream, index});
    }
    runs_[open_runs_[depth++]].last = index;
    if (end == path.size()) classes_[module] = place.module_class;
  }
  open_runs_.resize(depth);
  constexpr uint64_t kMaxNodes = 4;
  for (uint64_t node = 0; depth > 0 && node < std::min(call.nodes, kMaxNodes); ++node) {
    builders_[call.first_node + node] = open_runs_;
  }
}

void CheckpointPlanner::add(const Block& block) {
  if (block.pool->index != pool_ || block.role || too_long_ || block.seen_late ||
      block.made->step != peak_.call->step || block.made->phase != Phase::kForward ||
      block.last_forward_position == 0) {
    return;
  }
  too_long_ |= held_.size() == kMaxStepCalls;
  held_.push_back({block.bytes, block.born, block.died, block.last_forward_position,
                   block.saved_by != nullptr && block.saved_until == kNever,
                   block.casts_parameter});
}

size_t CheckpointPlanner::index_at_tick(uint64_t tick) const {
  return std::ranges::lower_bound(levels_, tick, {}, &Height::tick) - levels_.begin();
}

std::vector<CheckpointPlanner::Change> CheckpointPlanner::changes_of(
    const Run& run, const std::vector<const Held*>& by_last_use) const {
  const bool has_backward = run.backward_first != SIZE_MAX;
  const size_t recomputed = has_backward ? run.backward_first - 1 : levels_.size();
  const size_t released = has_backward ? run.backward_last + 1 : levels_.size();
  const auto next_backward = std::ranges::upper_bound(backward_starts_, run.last);
  const size_t forward_end =
      next_backward != backward_starts_.end() ? *next_backward : levels_.size();

  std::vector<Change> dropped;
  std::vector<Change> inputs;
  for (auto held = std::ranges::lower_bound(by_last_use, levels_[run.first].position, {},
                                            &Held::last_forward_position);
       held != by_last_use.end() && (*held)->last_forward_position <= levels_[run.last].position;
       ++held) {
    const Held& block = **held;
    const size_t died = index_at_tick(block.died);
    if (index_at_tick(block.born) < run.first) {
      inputs.push_back({died, released, block.bytes});
    } else if (block.released_by_backward) {
      // Autocast keeps its casts of weights until its region ends.
      dropped.push_back({block.casts_parameter ? forward_end : run.last + 1,
                         std::min(recomputed, died), -block.bytes});
    }
  }
  if (dropped.empty()) return {};
  dropped.insert(dropped.end(), inputs.begin(), inputs.end());
  const auto forward = std::span(levels_).subspan(run.first, run.last - run.first + 1);
  dropped.push_back({recomputed, recomputed + 1,
                     std::ranges::max(forward, {}, &Height::bytes).bytes - forward.back().bytes});
  return dropped;
}

uint64_t CheckpointPlanner::saving_of(const std::vector<Change>& changes) const {
  std::vector<uint64_t> steps(levels_.size() + 2);
  for (const Change& change : changes) {
    if (change.from >= change.to) continue;
    steps[change.from] += change.bytes;
    steps[change.to] -= change.bytes;
  }
  uint64_t highest = floor_;
  uint64_t change = 0;
  for (size_t index = 0; index < levels_.size(); ++index) {
    change += steps[index];
    highest = std::max(highest, levels_[index].bytes + change);
  }
  return peak_.bytes - std::min(peak_.bytes, highest);
}

CheckpointPlan CheckpointPlanner::plan() const {
  constexpr std::string_view kTooLong = "the peak's step has too many calls";
  if (too_long_) return {{}, kTooLong};
  auto by_last_use = map_to_vector<const Held*>(held_, [](const Held& held) { return &held; });
  std::ranges::sort(by_last_use, {}, &Held::last_forward_position);

  struct Group {
    size_t runs = 0;
    std::vector<std::string_view> modules;  // In the order in which they first run.
    std::map<std::string_view, std::vector<Change>> changes;
  };
  std::map<std::pair<std::string, OptionalText>, Group> groups;
  for (const Run& run : runs_) {
    const auto known = classes_.find(run.module);
    Group& group =
        groups[{pattern_of(run.module), known != classes_.end() ? known->second : std::nullopt}];
    const auto [changes, added] = group.changes.try_emplace(run.module);
    if (added) group.modules.push_back(run.module);
    std::ranges::copy(changes_of(run, by_last_use), std::back_inserter(changes->second));
    ++group.runs;
  }

  std::vector<Saving> savings;
  size_t played = 0;
  for (const auto& [key, group] : groups) {
    std::vector<Change> all;
    for (const auto& [module, changes] : group.changes)
      all.insert(all.end(), changes.begin(), changes.end());
    if (group.runs < 2 || all.empty()) continue;
    played += levels_.size() * (group.modules.size() + 1);
    if (played > kMaxPlayedCalls) return {{}, kTooLong};
    Saving saving{key.first, key.second, saving_of(all)};
    if (saving.bytes <= peak_.bytes / 100) continue;
    for (const std::string_view module : group.modules) {
      saving.each.emplace_back(module, saving_of(group.changes.at(module)));
    }
    savings.push_back(std::move(saving));
  }
  std::ranges::stable_sort(savings, std::greater(), &Saving::bytes);
  if (!compiled_) return {savings};
  return {
      savings,
      "torch.compile decides what compiled code saves; record a step with TORCH_COMPILE_DISABLE=1"};
}

}  // namespace torchtap::questions::memory
