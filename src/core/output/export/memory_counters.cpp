#include "core/output/export/memory_counters.h"

#include "base/text/strings.h"
#include "core/model/memory/survey.h"
#include "core/model/memory/timeline.h"

namespace torchtap::output {
namespace {

constexpr size_t kKindSamples = 1024;

class TotalCounter final : public MemoryObserver {
 public:
  explicit TotalCounter(const CounterSink& sink) : sink_(sink) {}

  void on_moment(const MemoryPool& pool, const PoolMoment& moment, const Call& /*call*/) override {
    if (!pool.changed) return;
    const std::string name = "memory " + pool.name;
    const uint64_t process = pool.process->info.key();
    sink_(process, name, moment.call->start_ns, moment.bytes);
    if (pool.bytes != moment.bytes) sink_(process, name, moment.call->end_ns, pool.bytes);
  }

 private:
  const CounterSink& sink_;
};

}  // namespace

void read_memory_counters(const std::vector<std::string>& paths, const CounterSink& sink,
                          Progress& progress) {
  Sites sites;
  MemorySurvey survey(kKindSamples);
  Reader first(paths);
  MemoryLedger(sites, {&survey}).read(first, progress);

  MemoryTimeline timeline(sites);
  std::vector<std::pair<const PoolSurvey*, const MemoryTimeline::Track*>> tracks;
  for (const size_t index : survey.ranked()) {
    const PoolSurvey& pool = survey.pools()[index];
    std::vector<PoolMoment> moments = pool.whole_run.moments();
    std::ranges::copy(pool.peak_step.moments(), std::back_inserter(moments));
    const auto position = [](const PoolMoment& moment) { return moment.call->position; };
    std::ranges::sort(moments, {}, position);
    moments.erase(std::ranges::unique(moments, {}, position).begin(), moments.end());
    tracks.emplace_back(&pool, &timeline.add_track(index, std::move(moments)));
  }
  TotalCounter totals(sink);
  Reader second(paths);
  MemoryLedger(sites, {&totals, &timeline}, &survey.openings()).read(second, progress);

  for (const auto& [pool, track] : tracks) {
    const auto amounts = track->by_kind();
    for (size_t kind = 0; kind < kMemoryKindNames.size(); ++kind) {
      if (std::ranges::all_of(amounts, [kind](const auto& bytes) { return bytes[kind] == 0; }))
        continue;
      const std::string name = concat({"memory ", pool->device, " ", kMemoryKindNames[kind]});
      for (size_t index = 0; index < amounts.size(); ++index) {
        sink(pool->process.key(), name, track->moments[index].call->start_ns, amounts[index][kind]);
      }
    }
  }
}

}  // namespace torchtap::output
