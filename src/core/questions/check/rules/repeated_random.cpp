// repeated-random: training gets the same random numbers at each step, or from each worker.
//
//   torch.manual_seed(0); noise = torch.randn_like(batch)    # inside the loop
//   DistributedSampler(data)                                 # without set_epoch()
//   DataLoader(data, worker_init_fn=lambda _: torch.manual_seed(0))
//
// A draw repeats if its generator has the same state as at an earlier draw of that line. That is
// healthy in validation, in a sweep that starts over with a new optimizer, in a replay within one
// step, and in a data set that makes each sample from its index. So a repeat counts only if the
// same optimizer trains on it, and if most draws of the line repeat.
#include "core/questions/check/rule.h"
#include "core/questions/check/rules/worker_draws.h"

namespace torchtap::questions::check {
namespace {

struct Repeat {
  uint64_t site = 0;
  CallKey call;
  CallKey earlier;
  uint64_t earlier_steps = 0;  // Optimizer steps before that.
};

class RepeatedRandom final : public Rule {
 public:
  explicit RepeatedRandom(CheckedRun& checked) : Rule(checked), workers_(checked) {}

  void see(const CheckedCall& at) override {
    workers_.see(at);
    see_event(at);
    const Call& call = at.call();
    if (seeds_backward(at) && !repeats_.empty()) {
      for (const Repeat& repeat : repeats_.of(at.inputs()[0]).value_or(Repeats()))
        add(processes_[call.process_key()].trained_on, repeat);
    }
    if (!at.in_phase(Phase::kForward) || call.setup) return;
    if (starts_over(at)) processes_[call.process_key()].first_steps.clear();
    if (call.origin().module && !processes_.empty()) {
      // A shuffle reaches the model through Python. It is for training if that is what comes next.
      Process& process = processes_[call.process_key()];
      const std::optional<Repeat> shuffle = std::exchange(process.shuffle, std::nullopt);
      if (shuffle && call.grad_enabled() == true) add(process.trained_on, *shuffle);
    }
    const std::optional<Repeat> own =
        call.random_state != 0 && !at.is(Trait::kDrawsSeed) ? note_draw(at) : std::nullopt;
    if (own && at.is(Trait::kShuffles)) processes_[call.process_key()].shuffle = own;
    if (!own && repeats_.empty()) return;
    for (const Operand* result : at.results()) {
      Repeats repeats;
      if (own) add(repeats, *own);
      at.for_each_source(*result, [&](const Operand& source) {
        for (const Repeat& repeat : repeats_.of(source).value_or(Repeats())) add(repeats, repeat);
      });
      if (!repeats.empty() && result->name == nullptr) repeats_.set(*result, std::move(repeats));
    }
  }

  void see_event(const CheckedCall& at) override {
    const std::optional<int64_t> optimizer = run().training.step_begun();
    if (!optimizer) return;
    Process& process = processes_[at.call().process_key()];
    const uint64_t steps = run().training.progress().optimizer_steps - 1;
    const uint64_t first = process.first_steps.try_emplace(*optimizer, steps).first->second;
    for (const Repeat& repeat : std::exchange(process.trained_on, {})) {
      Site& site = sites_[repeat.site];
      if (first > repeat.earlier_steps || site.last_trained == repeat.call) continue;
      site.last_trained = repeat.call;
      if (site.trained++ == 0) site.first = repeat;
    }
  }

  void finish() override {
    workers_.finish(verdict());
    std::multimap<CallKey, const Site*> found;
    for (const auto& [key, site] : sites_) {
      if (site.trained >= (site.shuffles ? 1 : 2) && 2 * site.repeats >= site.draws)
        found.emplace(site.first.call, &site);
    }
    // Once the generator is set back, every later draw repeats too.
    if (found.empty()) return;
    const Site& site = *found.begin()->second;
    verdict().report(0, [&] {
      Finding finding{
          site.first.call,
          concat({site.shuffles ? "This call shuffles the training data into the same order again: "
                                : "This call draws the same random numbers for training again: ",
                  with_commas(site.repeats), " of its ", with_commas(site.draws),
                  " draws start from a state that the generator had in an earlier step."}),
          {{"the same draw before", site.first.earlier}}};
      if (site.shuffles)
        finding.fix =
            "Call sampler.set_epoch(epoch) before each epoch, and seed the generator only once.";
      return finding;
    });
  }

 private:
  using Repeats = std::vector<Repeat>;

  struct Site {
    uint64_t draws = 0;
    uint64_t repeats = 0;
    uint64_t trained = 0;
    bool shuffles = false;
    uint64_t step = 0;  // The last two in which it drew.
    uint64_t step_before = 0;
    Repeat first;
    CallKey last_trained;
  };
  struct Draw {
    CallKey call;
    std::optional<uint64_t> step;
  };
  struct Process {
    std::optional<Repeat> shuffle;
    Repeats trained_on;                       // Since the last optimizer step.
    std::map<int64_t, uint64_t> first_steps;  // Of each optimizer.
  };

  static void add(Repeats& repeats, const Repeat& repeat) {
    constexpr size_t kMaxRepeats = 4;
    if (repeats.size() < kMaxRepeats &&
        std::ranges::count(repeats, repeat.site, &Repeat::site) == 0)
      repeats.push_back(repeat);
  }

  // A sweep may keep its optimizer, and load the first weights again.
  bool starts_over(const CheckedCall& at) {
    return at.is(Trait::kCopiesInPlace) && !at.call().origin().module && !at.results().empty() &&
           at.results()[0]->is_named(TensorKind::kParameter) &&
           run().training.parameter_of(at, *at.results()[0])->in_optimizer;
  }

  std::optional<Repeat> note_draw(const CheckedCall& at) {
    const Call& call = at.call();
    const uint64_t key = at.site() + call.process_key();
    const uint64_t step = run().training.progress().optimizer_steps;
    Site& site = sites_[key];
    ++site.draws;
    site.shuffles = at.is(Trait::kShuffles);
    if (site.step != step) site.step_before = std::exchange(site.step, step);
    Draw& known = draws_[mix(key, call.random_state)];
    if (known.step == step) return std::nullopt;
    const Draw earlier = std::exchange(known, {call.key, step});
    // From one epoch to the next, data may repeat. Masks, noise and the order should not.
    const bool perturbs = call.origin().module || at.is(Trait::kTakesTypeOnly) || site.shuffles;
    if (!earlier.step || (!perturbs && earlier.step != site.step_before)) return std::nullopt;
    ++site.repeats;
    return Repeat{key, call.key, earlier.call, *earlier.step};
  }

  std::unordered_map<uint64_t, Site> sites_;
  RecentMap<Draw> draws_{size_t{1} << 18};  // By site and state.
  Marks<Repeats> repeats_;
  std::unordered_map<uint64_t, Process> processes_;
  WorkerDraws workers_;
};

}  // namespace

const RuleInfo kRepeatedRandom{
    "repeated-random", make_rule<RepeatedRandom>, kRecordedProgram | kRecordedValues, true,
    "Seed once, before the loop. Give whatever needs fixed numbers, such as validation, a "
    "torch.Generator of its own."};

}  // namespace torchtap::questions::check
