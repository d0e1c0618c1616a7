// The answer of `memory`. docs/json.md lists its fields.
#include "base/text/strings.h"
#include "core/questions/answer.h"
#include "core/questions/memory/memory.h"
#include "core/questions/memory/timeline_json.h"

namespace torchtap::questions::memory {
namespace {

// The rest are summed in one more group, so that the groups still add up.
constexpr size_t kMaxGroups = 1000;
constexpr size_t kMaxGrowingLines = 200;

std::optional<CallKey> key_of(const KnownCall& call) {
  return call ? std::optional(call->key) : std::nullopt;
}

struct LiveGroup {
  Share share;
  OptionalText kind{};
  OptionalText module{};
  const SourceLine* line = nullptr;
};

std::vector<LiveGroup> groups_of(const Census& census, std::string_view by) {
  std::vector<LiveGroup> groups;
  if (by == "kind") {
    for (size_t kind = 0; kind < census.by_kind.size(); ++kind) {
      groups.push_back({census.by_kind[kind], kMemoryKindNames[kind]});
    }
    return groups;
  }
  if (by == "module") {
    for (const auto& [module, share] : census.by_module) groups.push_back({share, {}, module});
  } else {
    for (const auto& [line, share] : census.by_line) groups.push_back({share, {}, {}, line});
  }
  std::ranges::stable_sort(groups, {}, [](const LiveGroup& group) {
    const SourceLine line = group.line != nullptr ? *group.line : SourceLine();
    return std::tuple(UINT64_MAX - group.share.bytes, line.user_file, line.user_line, line.file,
                      line.line);
  });
  if (groups.size() <= kMaxGroups) return groups;
  Share rest;
  for (; groups.size() >= kMaxGroups; groups.pop_back()) {
    rest = {rest.bytes + groups.back().share.bytes, rest.count + groups.back().share.count};
  }
  groups.push_back({rest});
  return groups;
}

class MemoryWriter {
 public:
  MemoryWriter(JsonWriter& json, const CitedCalls& calls) : json_(json), calls_(calls) {}

  void groups(const Census& census, std::string_view by) {
    json_.objects(groups_of(census, by), [&](const LiveGroup& group) {
      json_.key("bytes").integer(group.share.bytes);
      json_.key("count").integer(group.share.count);
      json_.key("kind").string_if(group.kind);
      json_.key("module").string_if(group.module);
      write_line(json_, group.line);
    });
  }

  void pool(const PoolFindings& found) {
    const PoolSurvey& survey = *found.survey;
    process(survey);
    json_.key("runs_model").boolean(survey.runs_model);
    json_.key("counted_by")
        .string(survey.is_cpu           ? "allocator"
                : survey.has_statistics ? "statistics"
                                        : "storages");
    json_.key("peak_bytes").integer(survey.peak.bytes);
    json_.key("alive");
    census(found.alive);
    json_.key("failure");
    survey.failure&& found.at_failure ? failure(*survey.failure, *found.at_failure) : json_.null();
    savings(found.plan.savings);
    json_.key("checkpointing_doubt").string_if(found.plan.doubt);
  }

  void growth(const Growth& growth, const PoolSurvey& survey) {
    write_line(json_, growth.call->place->line);
    json_.key("bytes_per_step").integer(growth.bytes_per_step);
    json_.key("per").string(growth.by_model_call ? "model_call" : "step");
    json_.key("bytes").integer(growth.bytes);
    json_.key("steps").integer(growth.steps);
    json_.key("cause").string(name_in(kGrowthCauseNames, growth.cause));
    json_.key("message").string(explain(growth));
    json_.key("fix").string_if(growth.is_finding() ? OptionalText(remedy(growth)) : std::nullopt);
    shape(growth.shape);
    process(survey);
    calls_.write(json_.key("call"), growth.call->key, true);
    calls_.write(json_.key("view_call"), key_of(growth.view), true);
  }

 private:
  void process(const PoolSurvey& survey) {
    json_.key("device").string(survey.device);
    json_.key("rank").integer_if(survey.process.rank >= 0, survey.process.rank);
    json_.key("pid").integer(survey.process.pid);
    json_.key("host").string_if(survey.process.host.known());
  }

  void shape(const TensorShape* shape) {
    json_.key("dtype").string_if(shape != nullptr ? OptionalText(shape->dtype) : std::nullopt);
    shape != nullptr ? json_.key("shape").integers(shape->sizes) : json_.key("shape").null();
  }

  void index(const KnownCall& call) {
    const KeptEntry* kept = calls_.find(key_of(call));
    kept != nullptr ? json_.integer(kept->entry.index) : json_.null();
  }

  void place(const CallPlace& place) {
    json_.key("op").string(place.op);
    write_line(json_, place.line);
  }

  void block(const LiveBlock& live) {
    const Block& block = live.block;
    json_.key("bytes").integer(block.bytes);
    json_.key("count").integer(live.count);
    json_.key("kind").string(name_in(kMemoryKindNames, live.kind));
    json_.key("source").string(name_in(kMemorySourceNames, block.source));
    json_.key("name").string_if(block.name ? OptionalText(block.name->name) : std::nullopt);
    json_.key("model").integer_if(block.name != nullptr, block.name ? block.name->model : 0);
    json_.key("shard").boolean(block.name && block.name->shard);
    json_.key("has_other_names").boolean(block.has_other_names);
    shape(block.shape);
    json_.key("module").string_if(block.module());
    json_.key("op").string_if(block.op());
    write_line(json_, block.line());
    json_.key("made_at");
    index(block.seen_late ? nullptr : block.made);
    json_.key("last_used_at");
    index(block.last_use);
    json_.key("why").string_if(live.holding ? OptionalText(name_in(kHoldingNames, *live.holding))
                                            : std::nullopt);
    json_.key("view_bytes").integer_if(live.holding == Holding::kSmallView, block.view_bytes);
    if (live.holding != Holding::kSaved) return json_.key("saved_for").null();
    json_.key("saved_for").open('{');
    json_.key("node").string_if(block.node);
    json_.key("module").string_if(block.saved_by->module);
    place(*block.saved_by);
    json_.close('}');
  }

  void census(const Census& census) {
    json_.open('{');
    json_.key("bytes").integer(census.moment.bytes);
    calls_.write(json_.key("call"), census.moment.call->key, true);
    json_.key("step").integer(census.moment.call->step);
    for (size_t source = 0; source < census.by_source.size(); ++source) {
      json_.key(concat({kMemorySourceNames[source], "_bytes"}))
          .integer(census.by_source[source].bytes);
    }
    json_.key("unseen_bytes").integer(census.unseen_bytes);
    json_.key("reserved_bytes").integer_if(census.moment.reserved_bytes);
    for (size_t holding = 0; holding < census.by_holding.size(); ++holding) {
      json_.key(concat({kHoldingNames[holding], "_bytes"}))
          .integer(census.by_holding[holding].bytes);
    }
    for (const std::string_view by : {"kind", "module", "line"}) {
      json_.key(concat({"by_", by}));
      groups(census, by);
    }
    json_.key("largest").objects(census.largest, [&](const LiveBlock& live) { block(live); });
    json_.key("idle").objects(census.idle, [&](const LiveBlock& live) { block(live); });
    json_.close('}');
  }

  void failure(const FailedAllocation& failed, const Census& alive) {
    json_.open('{');
    json_.key("cause").string(failed.killed ? "killed" : "allocation");
    json_.key("fatal").boolean(failed.fatal);
    json_.key("count").integer(failed.count);
    json_.key("request_bytes").integer_if(failed.request);
    json_.key("alive");
    census(alive);
    json_.close('}');
  }

  void savings(const std::vector<Saving>& savings) {
    json_.key("checkpointing").objects(savings, [&](const Saving& saving) {
      json_.key("modules").string(saving.modules);
      json_.key("module_class").string_if(saving.module_class);
      json_.key("saving_bytes").integer(saving.bytes);
      json_.key("each").objects(saving.each, [&](const auto& one) {
        json_.key("module").string(one.first);
        json_.key("saving_bytes").integer(one.second);
      });
    });
  }

  JsonWriter& json_;
  const CitedCalls& calls_;
};

void want_calls_of(const Census& census, CitedCalls& calls) {
  calls.want(census.moment.call->key);
  for (const auto* blocks : {&census.largest, &census.idle}) {
    for (const LiveBlock& live : *blocks) {
      calls.want(live.block.made->key);
      calls.want(key_of(live.block.last_use));
    }
  }
}

}  // namespace

std::string memory_answer(const std::string& path, const MemoryRequest& request,
                          std::string_view by, Progress& progress) {
  MemoryFindings found(request.samples);
  examine(path, request, found, progress);
  std::array<std::vector<Growth>, 2> growth;  // The findings, and the rest.
  for (const Growth& line : found.growth) {
    std::vector<Growth>& listed = growth[line.is_finding() ? 0 : 1];
    if (listed.size() < kMaxGrowingLines) listed.push_back(line);
  }

  CitedCalls calls;
  for (const PoolFindings& pool : found.pools) {
    want_calls_of(pool.alive, calls);
    if (pool.at_failure) want_calls_of(*pool.at_failure, calls);
    want_calls_of_timelines(pool, calls);
  }
  for (const std::vector<Growth>& listed : growth) {
    for (const Growth& line : listed) {
      calls.want(line.call->key);
      calls.want(key_of(line.view));
    }
  }
  calls.fetch(path, progress);

  return make_answer(found.warnings, [&](JsonWriter& json) {
    MemoryWriter writer(json, calls);
    json.key("peak_bytes").integer(found.pools.empty() ? 0 : found.pools[0].survey->peak.bytes);
    json.key("live");
    found.pools.empty() ? json.raw("[]") : writer.groups(found.pools[0].alive, by);
    json.key("at").integer_if(request.at);
    json.key("devices").objects(found.pools, [&](const PoolFindings& pool) { writer.pool(pool); });
    for (size_t list = 0; list < growth.size(); ++list) {
      json.key(list == 0 ? "growth" : "harmless_growth")
          .objects(growth[list], [&](const Growth& line) {
            writer.growth(line, found.survey.pools()[line.pool]);
          });
    }
    json.key("growing_lines").integer(std::ranges::count_if(found.growth, &Growth::is_finding));
    json.key("steps").integer(found.steps);
    json.key("model_calls").integer(found.model_calls);
    json.key("can_tell_growth").boolean(std::max(found.steps, found.model_calls) >= kMinSteps);
    json.key("trimmed").boolean(found.trimmed);
    write_windows(json, found.windows);
    if (request.samples != 0) write_timelines(json.key("timelines"), found.pools, calls);
  });
}

}  // namespace torchtap::questions::memory
