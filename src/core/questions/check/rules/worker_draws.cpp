#include "core/questions/check/rules/worker_draws.h"

namespace torchtap::questions::check {
namespace {

constexpr size_t kComparedDraws = 3;
constexpr size_t kMaxLinesOfSample = 4;

// Labels and masks are often equal by chance. Many real numbers are not.
bool looks_random(const Operand& data) {
  constexpr uint64_t kFewElements = 4;
  return data.after != nullptr && data.after->count >= kFewElements &&
         data.after->summary.sum != std::floor(data.after->summary.sum);
}

}  // namespace

void WorkerDraws::see(const CheckedCall& at) {
  constexpr size_t kFewestProcesses = 2;
  const Call& call = at.call();
  if (run_.reader.processes().size() < kFewestProcesses) return;
  const auto [found, added] = workers_.try_emplace(call.process_key());
  Worker& worker = found->second;
  if (added) {
    worker.rank = call.header().process.rank;
    worker.start_ns =
        static_cast<uint64_t>(call.header().process.start_unix_ns - run_.reader.start_unix_ns());
  }
  worker.end_ns = call.start_ns;
  worker.runs_model |= at.is(Trait::kCollective) || at.in_phase(Phase::kBackward);
  if (worker.runs_model) return;
  // What a collate_fn makes goes to the program as a copy of its bytes in shared memory.
  const bool shares =
      at.is(Trait::kCopiesInPlace) && !at.inputs().empty() && at.inputs().back().dtype == "uint8";
  if (shares || at.is(Trait::kStacks) || at.is(Trait::kConcatenates)) collate(at, worker);

  for (const Operand* result : at.results()) {
    std::vector<Draw> draws;
    if (call.random_state != 0 && !at.is(Trait::kShuffles)) {
      draws.push_back({at.line(), call.random_state, call.key});
    } else if (at.is(Trait::kWrapsData) && looks_random(*result)) {
      draws.push_back({at.line(), result->after->summary.hash, call.key});
    }
    at.for_each_source(*result, [&](const Operand& source) {
      for (const Draw& draw : draws_.of(source).value_or(std::vector<Draw>())) {
        if (draws.size() < kMaxLinesOfSample) draws.push_back(draw);
      }
    });
    if (!draws.empty()) draws_.set(*result, std::move(draws));
  }
}

void WorkerDraws::collate(const CheckedCall& at, Worker& worker) {
  for (const Operand& sample : at.inputs()) {
    for (const Draw& draw : draws_.of(sample).value_or(std::vector<Draw>())) {
      std::vector<Draw>& first = worker.first_draws[draw.line];
      const auto same = std::ranges::find(first, draw.value, &Draw::value);
      if (same != first.end() && same->call != draw.call) worker.cycling.insert(draw.line);
      if (same == first.end() && first.size() < kComparedDraws) first.push_back(draw);
    }
  }
}

void WorkerDraws::finish(Verdict& verdict) const {
  const bool has_ranks =
      std::ranges::any_of(workers_, [](const auto& known) { return known.second.rank >= 0; });
  std::multimap<uint64_t, const Worker*> in_order;
  for (const auto& [process, worker] : workers_) {
    // The ranks of a job often share a seed, so workers are compared only within one rank.
    if (!worker.runs_model && !(has_ranks && worker.rank < 0))
      in_order.emplace(worker.start_ns, &worker);
  }
  std::unordered_map<uint64_t, std::pair<const Worker*, CallKey>> latest;
  for (const auto& [start, worker] : in_order) {
    for (const auto& [line, draws] : worker->first_draws) {
      if (draws.size() < kComparedDraws || worker->cycling.contains(line)) continue;
      uint64_t key = mix(line, static_cast<uint64_t>(worker->rank));
      for (const Draw& draw : draws) key = mix(key, draw.value);
      const auto [other, call] = std::exchange(latest[key], {worker, draws[0].call});
      // The workers of the next epoch may make the same samples again.
      if (other == nullptr || other->end_ns < start) continue;
      verdict.report(line, [&] {
        return Finding{
            draws[0].call,
            "Two workers put the same random numbers from this call into their batches, so the "
            "program gets each of them twice.",
            {{"the same draw in the other worker", call}},
            "Seed each worker's generators from torch.utils.data.get_worker_info().seed, and give "
            "each worker of an IterableDataset its own part."};
      });
    }
  }
}

}  // namespace torchtap::questions::check
