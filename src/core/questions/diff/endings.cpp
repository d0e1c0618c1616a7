#include "core/questions/diff/endings.h"

#include <algorithm>
#include <utility>

namespace torchtap::questions {
namespace {

constexpr size_t kMaxForks = 4096;

Finding finding_at(DifferenceKind kind, size_t run, const Moment& call, const Moment* in_other) {
  Finding found{{kind, {run, call.key}}, call.move};
  found.difference.time_ns = call.time_ns;
  if (in_other != nullptr) found.difference.causes.push_back({1 - run, in_other->key});
  return found;
}

}  // namespace

void Endings::see_pair(const DiffCall& a, const DiffCall& b, uint64_t move) {
  const bool returned = b.output == OutputKind::kReturned;
  for (const DiffTensor& input : b.inputs) {
    for (Fresh& fresh : fresh_) {
      if (fresh.storages[1] != input.memory.storage) continue;
      fresh.returned = returned;
      if (!returned) fresh.storages = {};
    }
    if (forks_.empty()) continue;
    const auto* fork = by_storage_[1].find(input.memory.storage);
    if (fork == nullptr) continue;
    (*fork)->returned |= returned;
    (*fork)->joined |= !returned;
  }
  trailing_ = {};
  last_pair_ = move;
  if (b.output || a.outputs.empty() || b.outputs.empty() || b.setup || b.outputs[0].name ||
      b.outputs[0].values.has(TensorValues::kParameter) || b.phase != Phase::kForward)
    return;
  fresh_[next_fresh_++ % kFreshResults] = {
      {a.outputs[0].memory.storage, b.outputs[0].memory.storage}, b.outputs[0], move};
}

std::shared_ptr<Fork> Endings::fork_at(size_t run, const DiffTensor& input) {
  if (const auto* known = by_storage_[run].find(input.memory.storage)) return *known;
  const auto fresh = std::ranges::find(fresh_, input.memory.storage,
                                       [run](const Fresh& result) { return result.storages[run]; });
  if (fresh == fresh_.end()) return nullptr;
  if (forks_.size() > 2 * forks_after_pruning_) {
    std::erase_if(forks_, [](const auto& fork) { return fork->joined; });
    // Those in the middle of a long run say no more than the first and the last.
    if (forks_.size() > kMaxForks)
      forks_.erase(forks_.begin() + kMaxForks / 2, forks_.end() - kMaxForks / 2);
    forks_after_pruning_ = forks_.size();
  }
  auto fork = std::make_shared<Fork>(Fork{
      std::exchange(fresh->storages, {}), fresh->value, fresh->move, fresh->returned, false, {}});
  for (const size_t side : {0, 1}) by_storage_[side][fork->storages[side]] = fork;
  return forks_.emplace_back(std::move(fork));
}

std::shared_ptr<Fork> Endings::see_extra(size_t run, const DiffCall& call, const Moment& now,
                                         std::vector<std::shared_ptr<Fork>> forks) {
  if (!call.event) {
    if (!trailing_[run]) trailing_[run] = now;
    last_results_[run] = call.outputs;
  }
  for (const DiffTensor& input : call.inputs) {
    if (auto fork = input.read ? fork_at(run, input) : nullptr) forks.push_back(std::move(fork));
  }
  std::erase_if(forks, [](const auto& fork) { return fork->joined; });
  if (forks.empty()) return nullptr;
  // Both runs must pick the same, whatever the order of the arguments.
  std::shared_ptr<Fork> kept =
      std::ranges::min(forks, {}, [](const auto& fork) { return fork->move; });
  for (const auto& fork : forks) fork->joined = fork != kept;

  std::optional<Fork::Branch>& branch = kept->branches[run];
  if (!branch) branch = Fork::Branch();
  if (branch->copies) branch->first = now;
  branch->copies = branch->copies && call.copies;
  branch->last_move = now.move;
  branch->results = call.outputs;
  branch->read_out = call.output.has_value();
  return kept;
}

std::optional<Finding> Endings::finish(const Fork& fork) const {
  const auto& [a, b] = fork.branches;
  if (fork.joined || (!a && !b)) return std::nullopt;
  if (a && b) {
    // Each run may log something else about what the model has returned.
    if (comparer_.same_each(a->results, b->results) ||
        (fork.returned && a->read_out && b->read_out))
      return std::nullopt;
    return finding_at(DifferenceKind::kStructure, 1, b->first, &a->first);
  }
  const Fork::Branch& branch = a ? *a : *b;
  if (branch.read_out || branch.results.empty() || comparer_.same(branch.results[0], fork.value))
    return std::nullopt;
  // A statistic that one run keeps for itself has another shape.
  const bool replaces = branch.results[0].shape == fork.value.shape;
  if (!replaces && (fork.returned || branch.last_move < last_pair_)) return std::nullopt;
  return finding_at(DifferenceKind::kExtraCall, a ? 0 : 1, branch.first, nullptr);
}

std::optional<Finding> Endings::finish(bool alike, std::optional<size_t> died) const {
  for (const auto& fork : forks_) {
    if (auto found = finish(*fork)) return found;
  }
  const auto& [a, b] = trailing_;
  if (a && b && !alike && !comparer_.same_each(last_results_[0], last_results_[1])) {
    return finding_at(DifferenceKind::kStructure, 1, *b, &*a);
  }
  if (!died) return std::nullopt;
  const std::optional<Moment>& goes_on = trailing_[1 - *died];
  if (!goes_on) return std::nullopt;
  return finding_at(DifferenceKind::kStructure, 1 - *died, *goes_on, nullptr);
}

}  // namespace torchtap::questions
