#include "core/questions/memory/memory.h"

#include "base/error.h"
#include "base/text/strings.h"
#include "core/model/listing.h"

namespace torchtap::questions::memory {
namespace {

constexpr size_t kMaxTimelines = 8;

bool is_chosen(const PoolSurvey& pool, const MemoryRequest& request) {
  const std::string device = lower(trim(request.device));
  return (device.empty() || pool.device == device || pool.device.starts_with(device + ":")) &&
         (!request.rank || pool.process.rank == *request.rank);
}

[[noreturn]] void refuse_choice(const MemorySurvey& survey, const MemoryRequest& request) {
  Strings devices;
  Strings ranks;
  for (const size_t index : survey.ranked()) {
    const PoolSurvey& pool = survey.pools()[index];
    devices.push_back(printable(pool.device));
    if (pool.process.rank >= 0) ranks.push_back(std::to_string(pool.process.rank));
  }
  sort_unique(devices);
  sort_unique(ranks);
  if (request.rank && !contains(ranks, std::to_string(*request.rank))) {
    throw TraceError(concat({"the trace has no rank ", std::to_string(*request.rank), "; ",
                             ranks.empty() ? "its processes have no ranks" : "its ranks are ",
                             join(ranks, ", ")}));
  }
  throw TraceError(
      concat({"the trace has no memory on ", base::quoted(request.device),
              request.rank ? " for that rank" : "", "; its devices are ", join(devices, ", ")}));
}

// The call's key, and that of its process.
std::pair<CallKey, uint64_t> call_at(const std::string& path, uint64_t index, Progress& progress) {
  std::optional<std::pair<CallKey, uint64_t>> found;
  uint64_t calls = 0;
  Listing(path, {}).visit(progress, [&](const Entry& entry) {
    if (calls++ == index) found = {entry.call->key, entry.call->process_key()};
    return !found;
  });
  if (found) return *found;
  throw TraceError(concat({"the trace has no call ", std::to_string(index), ": it has ",
                           counted(calls, "call"), ", which `torchtap show` numbers from 0"}));
}

class SecondPass final : public MemoryObserver {
 public:
  SecondPass(MemoryFindings& found, std::optional<CallKey> at) : at_(at) {
    for (PoolFindings& pool : found.pools) {
      counted_.try_emplace(pool.alive.pool, Counted{pool, {pool.alive.pool, pool.survey->peak}});
    }
  }

  void on_moment(const MemoryPool& pool, const PoolMoment& moment, const Call& call) override {
    const auto counted = counted_.find(pool.index);
    if (counted == counted_.end()) return;
    // The blocks that end with a call are shown after its moment.
    if (call.key == at_) counted->second.found.alive.moment = moment;
    if (!at_) counted->second.planner.add(moment, call);
  }

  void on_block(const Block& block) override {
    const auto counted = counted_.find(block.pool->index);
    if (counted == counted_.end()) return;
    PoolFindings& found = counted->second.found;
    if (found.alive.moment.call) found.alive.add(block);
    if (found.at_failure) found.at_failure->add(block);
    if (!at_) counted->second.planner.add(block);
  }

  void finish() {
    for (auto& [index, counted] : counted_) {
      if (counted.found.alive.moment.call) counted.found.alive.finish();
      if (counted.found.at_failure) counted.found.at_failure->finish();
      if (!at_) counted.found.plan = counted.planner.plan();
    }
  }

 private:
  struct Counted {
    PoolFindings& found;
    CheckpointPlanner planner;
  };

  std::optional<CallKey> at_;
  std::map<size_t, Counted> counted_;
};

}  // namespace

void FirstPass::finish(const Reader& reader) {
  ledger_.finish();
  found_.survey.conclude(reader);
  found_.growth = growth_.found();
  for (Growth& growth : found_.growth) {
    // Growth that has a purpose is no fault, unless it has filled the memory.
    const PoolSurvey& pool = found_.survey.pools()[growth.pool];
    if (pool.failure && pool.failure->fatal) {
      if (growth.cause == GrowthCause::kInUse) growth.cause = GrowthCause::kKept;
      if (growth.cause == GrowthCause::kAwaitsBackward) growth.cause = GrowthCause::kSaved;
    } else if (growth.may_await_backward && pool.cut_short) {
      growth.cause = GrowthCause::kAwaitsBackward;
    }
  }
  found_.steps = growth_.steps();
  found_.model_calls = growth_.model_calls();
  found_.windows = reader.windows();
  found_.trimmed = reader.trimmed();
  found_.warnings = reader.warnings();
  const auto has_gap = [](const std::vector<uint64_t>& spans) { return spans.size() > 1; };
  if (found_.windows.empty() && !found_.trimmed &&
      std::ranges::any_of(found_.survey.openings(), has_gap)) {
    found_.warnings.emplace_back(
        "some allocations and frees are missing; after them, older memory counts only if a call "
        "uses it");
  }
}

void second_pass(const std::string& path, const MemoryRequest& request, MemoryFindings& found,
                 Progress& progress) {
  const auto at = request.at ? std::optional(call_at(path, *request.at, progress)) : std::nullopt;
  const std::vector<size_t> ranked = found.survey.ranked();
  bool any_chosen = false;
  for (const size_t index : ranked) {
    const PoolSurvey& survey = found.survey.pools()[index];
    if (!is_chosen(survey, request)) continue;
    any_chosen = true;
    if (at && survey.process.key() != at->second) continue;
    PoolFindings& pool =
        found.pools.emplace_back(PoolFindings{&survey, {index, at ? PoolMoment() : survey.peak}});
    if (survey.failure && !at) pool.at_failure = {index, survey.failure->moment};
    if (request.samples != 0 && found.pools.size() <= kMaxTimelines) {
      pool.whole_run = &found.timeline.add_track(index, survey.whole_run.moments());
      pool.peak_step = &found.timeline.add_track(index, survey.peak_step.moments());
    }
  }
  if (!any_chosen && !ranked.empty()) refuse_choice(found.survey, request);
  std::erase_if(found.growth, [&](const Growth& growth) {
    return !is_chosen(found.survey.pools()[growth.pool], request);
  });

  SecondPass pass(found, at ? std::optional(at->first) : std::nullopt);
  Reader reader(path);
  MemoryLedger(found.sites, {&pass, &found.timeline}, &found.survey.openings())
      .read(reader, progress);
  pass.finish();
  std::erase_if(found.pools, [](const PoolFindings& pool) { return !pool.alive.moment.call; });
  if (at && found.pools.empty()) {
    throw TraceError(concat({"the process of call ", std::to_string(*request.at),
                             " has no memory there at that call; leave out --device and --rank, or "
                             "choose a later call"}));
  }
}

void examine(const std::string& path, const MemoryRequest& request, MemoryFindings& found,
             Progress& progress) {
  Reader reader(path);
  require_memory(reader);
  reader.include_memory();
  FirstPass first(found);
  progress.begin_pass(0, 0.45);
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    first.see(*call);
  }
  first.finish(reader);
  progress.begin_pass(0.45, 0.85);
  second_pass(path, request, found, progress);
  progress.begin_pass(0.85, 1);
}

}  // namespace torchtap::questions::memory
