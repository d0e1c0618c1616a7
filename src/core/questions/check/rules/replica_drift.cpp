// replica-drift: ranks that should hold the same weights no longer do.
//
//   loss = criterion(ddp_model.module(x), y)    # bypasses the averaging of gradients
//   if rank == 0: clip_grad_norm_(model.parameters(), 1.0)
//
// A rank's replicas are the members of the group over which it exchanges most gradients, or else
// of the one that has broadcast its parameters. Each parameter is compared as a step first uses it.
// Shards differ from the start and get different gradients, local SGD makes its parameters equal
// again now and then, and one rank may load other weights when training is over. None of these
// count.
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

struct AppliedGradient {
  uint64_t hash = 0;             // 0 if it is unknown, or all zeros.
  std::optional<CallKey> write;  // Between backward and the step.
};

// One parameter on one rank.
struct ReplicaWeight {
  std::optional<uint64_t> step;  // The last that has used it.
  uint64_t initial = 0;          // Hashes.
  bool constant = false;         // Its initial values were all the same, as any shard's may be.
  uint64_t latest = 0;
  bool exchanged = false;  // It was broadcast, or its gradient has come from a collective.
  bool loaded = false;     // Its last write has replaced it.
  std::optional<CallKey> write;
  AppliedGradient update;   // The gradient behind that write.
  AppliedGradient pending;  // The one for the next.
};

struct ReplicaRank {
  int64_t rank = -1;
  std::map<uint64_t, uint64_t> gradient_elements;  // By group.
  std::optional<uint64_t> group;
  bool averages_parameters = false;
  bool exchanges_activations = false;  // As a model with shards or experts does.
  std::unordered_map<uint64_t, ReplicaWeight> weights;
};

class ReplicaDrift final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    const Call& call = at.call();
    if (run().processes_with_rank < 2 || call.header().process.rank < 0) return;
    ReplicaRank& rank = ranks_[call.process_key()];
    rank.rank = call.header().process.rank;
    if (call.collective) see_collective(at, call.collective->group_key(), rank);
    if (rank.group) note_exchanges(at, rank);
    if (call.setup) return;
    for (const Operand& input : at.inputs()) {
      if (input.is_named(TensorKind::kGradient) && !input.name->shard)
        see_gradient(at, input, rank);
    }
    for (const Operand& input : at.inputs()) {
      if (input.is_named(TensorKind::kParameter) && !input.name->shard)
        see_parameter(at, input, rank);
    }
  }

  void finish() override {
    for (const Drift& drift : drifts_) {
      const auto [first, second] = drift.ranks;
      const ReplicaWeight& left = first->weights[drift.weight];
      const ReplicaWeight& right = second->weights[drift.weight];
      if (first->averages_parameters || drift.healed || left.loaded != right.loaded) continue;
      if (!drift.grouped) {
        verdict().doubt(
            {"the ranks start from the same weights and then differ, but exchange neither "
             "gradients nor weights, so they may be separate models"});
      } else if (first->exchanges_activations && !left.exchanged && !drift.same_gradient) {
        verdict().doubt({concat({name_or(&drift.name, ""),
                                 " has come to differ between ranks, but may be an expert or a "
                                 "shard that each rank trains alone"})});
      } else {
        verdict().report(0, &drift.name, [&] { return drift.finding; });
      }
    }
  }

 private:
  struct Sight {
    ReplicaRank* rank = nullptr;
    ReplicaWeight weight;
  };
  struct Drift {
    std::array<ReplicaRank*, 2> ranks;
    uint64_t weight;
    bool grouped;
    bool same_gradient;
    TensorName name;
    Finding finding;
    bool healed = false;
  };

  static uint64_t key_of(const TensorName& name) {
    return mix(hash_text(name.owner()) + name.model, hash_text(name.model_class));
  }

  void see_collective(const CheckedCall& at, uint64_t group, ReplicaRank& rank) {
    const bool trained = run().training.progress().optimizer_steps != 0;
    for (const Operand& input : at.inputs()) {
      if (run().lineage.holds_parameters(input)) {
        rank.averages_parameters |= trained && at.is(Trait::kReducesAcrossRanks);
        if (!rank.group && !trained && input.written) rank.group = group;
      } else if (input.elements() > 1 && run().lineage.gradient_behind(input)) {
        const uint64_t elements = rank.gradient_elements[group] += input.elements();
        if (!rank.group || elements > rank.gradient_elements[*rank.group]) rank.group = group;
      } else if (input.elements() > 1 && is_floating(input.dtype) && !at.number("root_rank")) {
        rank.exchanges_activations = true;
      }
    }
  }

  // A collective writes the tensor itself, or a buffer that is then copied to it.
  void note_exchanges(const CheckedCall& at, ReplicaRank& rank) {
    if (!at.is(Trait::kCollective) && !at.is(Trait::kCopiesInPlace)) return;
    const bool trained = run().training.progress().backward_passes != 0;
    for (const Operand* result : at.results()) {
      if (!result->is_named(trained ? TensorKind::kGradient : TensorKind::kParameter)) continue;
      rank.weights[key_of(*result->name)].exchanged = true;
    }
  }

  // The ranks of a drift come to hold the same values again, though not at the same moment.
  void note_values(uint64_t key, const ReplicaRank& rank, ReplicaWeight& weight, uint64_t hash) {
    weight.latest = hash;
    const auto found = drift_of_.find(key);
    if (found == drift_of_.end()) return;
    Drift& drift = drifts_[found->second];
    if (std::ranges::count(drift.ranks, &rank) == 0) return;
    const ReplicaRank*& holder = holders_[mix(key, hash)];
    drift.healed |= holder != nullptr && holder != &rank;
    holder = &rank;
  }

  static void see_gradient(const CheckedCall& at, const Operand& gradient, ReplicaRank& rank) {
    ReplicaWeight& weight = rank.weights[key_of(*gradient.name)];
    if (at.in_phase(Phase::kBackward)) {
      weight.pending = {};
    } else if (at.in_phase(Phase::kForward) && gradient.written && !at.is(Trait::kZeroes)) {
      weight.pending.write = at.key();
    } else if (at.in_phase(Phase::kOptimizer) && gradient.before != nullptr) {
      weight.pending.hash = gradient.before->norm() != 0 ? gradient.before->summary.hash : 0;
    }
  }

  void see_parameter(const CheckedCall& at, const Operand& parameter, ReplicaRank& rank) {
    const uint64_t key = key_of(*parameter.name);
    ReplicaWeight& weight = rank.weights[key];
    if (parameter.before != nullptr && !at.is(Trait::kCollective) &&
        !at.in_phase(Phase::kBackward)) {
      const Summary& values = parameter.before->summary;
      const uint64_t step = at.call().context.step;
      note_values(key, rank, weight, values.hash);
      if (!weight.step) {
        weight.initial = values.hash;
        weight.constant = values.min == values.max;
      }
      if (std::exchange(weight.step, step).value_or(step) != step)
        compare(at, parameter, {&rank, weight});
    }
    if (!parameter.written) return;
    weight.write = at.key();
    weight.loaded = !parameter.read && at.in_phase(Phase::kForward);
    weight.update = weight.pending;
    if (parameter.after != nullptr) note_values(key, rank, weight, parameter.after->summary.hash);
  }

  void compare(const CheckedCall& at, const Operand& parameter, const Sight& now) {
    const uint64_t group = now.rank->group.value_or(0);
    Sight& first = sights_[mix(mix(key_of(*parameter.name), at.call().context.step),
                               group + parameter.elements())];
    if (first.rank == nullptr) first = now;
    if (first.weight.latest != now.weight.latest && first.rank->rank != now.rank->rank)
      differ(at, *parameter.name, first, now);
  }

  void differ(const CheckedCall& at, const TensorName& name, const Sight& first,
              const Sight& second) {
    const bool same_start = first.weight.initial == second.weight.initial;
    const bool same_gradient =
        first.weight.update.hash != 0 && first.weight.update.hash == second.weight.update.hash;
    if (!same_gradient && (!same_start || first.weight.constant)) return;
    if (!drift_of_.try_emplace(key_of(name), drifts_.size()).second) return;
    const bool blames_first = first.weight.loaded && !second.weight.loaded;
    const Sight& other = blames_first ? second : first;
    Finding finding{same_start ? (blames_first ? first : second).weight.write.value_or(at.key())
                               : at.key()};
    finding.ranks = {std::min(first.rank->rank, second.rank->rank),
                     std::max(first.rank->rank, second.rank->rank)};
    const std::string which = concat({name_or(&name, ""), " on ", ranks_text(finding.ranks)});
    finding.message =
        !same_start
            ? concat({which, " gets the same gradients, but has differed from the start."})
            : concat({which, " was the same, and differs from step ",
                      std::to_string(at.call().context.step), " on. ",
                      first.weight.loaded != second.weight.loaded
                          ? "Only one rank has loaded other values into it."
                      : same_gradient
                          ? "The ranks applied the same gradient in different ways."
                          : "The ranks applied different gradients, or one has skipped a step."});
    if (!same_start)
      finding.fix =
          "Broadcast the weights from one rank before training, as DistributedDataParallel does.";
    if (same_start && other.weight.write) {
      finding.related.push_back(
          {concat({"its last write on ", ranks_text({other.rank->rank})}), *other.weight.write});
    }
    for (const Sight* sight : {&first, &second}) {
      if (sight->weight.update.write &&
          !(first.weight.update.write && second.weight.update.write)) {
        finding.related.push_back(
            {concat({"only ", ranks_text({sight->rank->rank}), " changed the gradient"}),
             *sight->weight.update.write});
      }
    }
    drifts_.push_back({{first.rank, second.rank},
                       key_of(name),
                       second.rank->group.has_value(),
                       same_gradient,
                       name,
                       std::move(finding)});
  }

  std::unordered_map<uint64_t, ReplicaRank> ranks_;  // By process.
  RecentMap<Sight> sights_{size_t{1} << 17};         // The first of each group, parameter and step.
  RecentMap<const ReplicaRank*> holders_{size_t{1} << 16};  // By parameter and hash.
  std::unordered_map<uint64_t, size_t> drift_of_;
  std::vector<Drift> drifts_;
};

}  // namespace

const RuleInfo kReplicaDrift{
    "replica-drift", make_rule<ReplicaDrift>, kRecordedProgram | kRecordedValues, false,
    "Call the DistributedDataParallel wrapper rather than its module, and have every rank do the "
    "same to its gradients, weights and learning rate."};

}  // namespace torchtap::questions::check
