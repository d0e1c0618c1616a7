// replica-drift: ranks that should hold the same weights no longer do.
//
//   loss = criterion(ddp_model.module(x), y)    # bypasses the averaging of gradients
//   if rank == 0: clip_grad_norm_(model.parameters(), 1.0)
//
// A rank's replicas are the members of the group over which it exchanges most gradients, or else
// of the one that has broadcast its parameters. Each parameter is compared as a step first uses it.
// Shards differ from the start and get different gradients, and local SGD averages its parameters
// now and then, so neither counts.
#include "core/questions/check/rule.h"

namespace torchtap::questions {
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
  std::optional<CallKey> write;
  AppliedGradient update;   // The gradient behind that write.
  AppliedGradient pending;  // The one for the next.
};

struct ReplicaRank {
  int64_t rank = -1;
  std::map<uint64_t, uint64_t> gradient_elements;  // By group.
  std::optional<uint64_t> group;
  bool averages_parameters = false;
  bool exchanges_tokens = false;
  std::unordered_map<uint64_t, ReplicaWeight> weights;
};

class ReplicaDrift final : public Rule {
 public:
  explicit ReplicaDrift(CheckedRun& checked)
      : Rule(checked),
        several_(std::ranges::count_if(
                     checked.reader.processes(),
                     [](const ProcessSummary& process) { return process.info.rank >= 0; }) > 1) {}

  void see(const CheckedCall& at) override {
    const Call& call = at.call();
    if (!several_ || call.header().process.rank < 0) return;
    ReplicaRank& rank = ranks_[call.process_key()];
    rank.rank = call.header().process.rank;
    if (call.collective) see_collective(at, rank);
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
      if (first->averages_parameters ||
          first->weights[drift.weight].latest == second->weights[drift.weight].latest)
        continue;
      if (!drift.grouped || first->exchanges_tokens) {
        verdict().doubt(
            {drift.grouped ? "some weights differ between ranks, but an all-to-all suggests that "
                             "they are experts"
                           : "the ranks start from the same weights and then differ, but exchange "
                             "neither gradients nor weights, so they may be separate models"});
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
    TensorName name;
    Finding finding;
  };

  static uint64_t key_of(const TensorName& name) {
    return mix(hash_text(name.owner()) + name.model, hash_text(name.model_class));
  }

  void see_collective(const CheckedCall& at, ReplicaRank& rank) {
    rank.exchanges_tokens |= at.is(Trait::kExchangesAllToAll);
    const uint64_t group = at.call().collective->group_key();
    const bool trained = run().training.progress().optimizer_steps != 0;
    for (const Operand& input : at.inputs()) {
      if (run().lineage.holds_parameters(input)) {
        rank.averages_parameters |= trained && at.is(Trait::kReducesAcrossRanks);
        if (!rank.group && !trained && input.written) rank.group = group;
      } else if (input.elements() > 1 && run().lineage.gradient_behind(input)) {
        const uint64_t elements = rank.gradient_elements[group] += input.elements();
        if (!rank.group || elements > rank.gradient_elements[*rank.group]) rank.group = group;
      }
    }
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
    ReplicaWeight& weight = rank.weights[key_of(*parameter.name)];
    if (parameter.before != nullptr && !at.is(Trait::kCollective) &&
        !at.in_phase(Phase::kBackward)) {
      const Summary& values = parameter.before->summary;
      const uint64_t step = at.call().context.step;
      weight.latest = values.hash;
      if (!weight.step) {
        weight.initial = values.hash;
        weight.constant = values.min == values.max;
      }
      if (std::exchange(weight.step, step).value_or(step) != step)
        compare(at, parameter, {&rank, weight});
    }
    if (!parameter.written) return;
    weight.write = at.key();
    weight.update = weight.pending;
    if (parameter.after != nullptr) weight.latest = parameter.after->summary.hash;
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
    if (!seen_.insert(key_of(name)).second) return;
    Finding finding{same_start ? second.weight.write.value_or(at.key()) : at.key()};
    finding.ranks = {std::min(first.rank->rank, second.rank->rank),
                     std::max(first.rank->rank, second.rank->rank)};
    const std::string which = concat({name_or(&name, ""), " on ", ranks_text(finding.ranks)});
    finding.message =
        !same_start
            ? concat({which, " gets the same gradients, but has differed from the start."})
            : concat({which, " was the same, and differs from step ",
                      std::to_string(at.call().context.step), " on. ",
                      same_gradient ? "The ranks applied the same gradient in different ways."
                                    : "The ranks applied different gradients."});
    if (!same_start)
      finding.fix =
          "Broadcast the weights from one rank before training, as DistributedDataParallel does.";
    if (same_start && first.weight.write)
      finding.related.push_back(
          {concat({"its last write on ", ranks_text({first.rank->rank})}), *first.weight.write});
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
                       name,
                       std::move(finding)});
  }

  bool several_;
  std::unordered_map<uint64_t, ReplicaRank> ranks_;  // By process.
  RecentMap<Sight> sights_{size_t{1} << 17};         // The first of each group, parameter and step.
  std::set<uint64_t> seen_;
  std::vector<Drift> drifts_;
};

}  // namespace

const RuleInfo kReplicaDrift{
    "replica-drift", make_rule<ReplicaDrift>, kRecordedProgram | kRecordedValues, false,
    "Call the DistributedDataParallel wrapper rather than its module, and have every rank do the "
    "same to its gradients, weights and learning rate."};

}  // namespace torchtap::questions
