// out-of-memory: an allocation has failed, or a process was killed while its memory climbed.
//
//   scores = q @ k.transpose(-1, -2)   # Tried to allocate 64.00 GiB
//
// The call that fails is often only the last straw, so the finding says what was alive. A process
// that is killed with its memory steady, as at a job's time limit, is spared.
#include "core/model/module_path.h"
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

std::string failure_sentence(const PoolSurvey& pool, const FailedAllocation& failure) {
  const std::string alive = format_bytes(failure.moment.bytes);
  const std::string request = failure.request ? format_bytes(*failure.request) : "";
  if (failure.killed) {
    return concat(
        {"The trace stops abruptly, as it does when the system's OOM killer ends a process. Its "
         "tensors had climbed to ",
         alive, request.empty() ? "" : ", with this call's ", request});
  }
  return concat({request.empty() ? "An allocation" : "A request for ", request, " on ",
                 printable(pool.device), " failed with ", alive, " alive"});
}

class OutOfMemory final : public Rule {
 public:
  explicit OutOfMemory(CheckedRun& checked) : Rule(checked) { checked.follow_memory(); }

  void finish() override {
    memory::MemoryFindings& found = run().memory_findings();
    const std::vector<PoolSurvey>& pools = found.survey.pools();
    if (std::ranges::none_of(pools,
                             [](const PoolSurvey& pool) { return pool.failure.has_value(); })) {
      if (std::ranges::any_of(pools, &PoolSurvey::killed)) {
        verdict().doubt(
            {"the trace of a process stops abruptly, but the memory of its tensors was not "
             "climbing"});
      }
      return;
    }
    Progress unreported;
    memory::second_pass(run().path, {}, found, unreported);
    for (const memory::PoolFindings& pool : found.pools) {
      const std::optional<FailedAllocation>& failure = pool.survey->failure;
      const std::optional<memory::Census>& alive = pool.at_failure;
      if (failure && alive) report(*pool.survey, *failure, *alive);
    }
  }

 private:
  void report(const PoolSurvey& pool, const FailedAllocation& failure,
              const memory::Census& alive) {
    const CallFacts& call = *failure.moment.call;
    Finding* finding = verdict().report(reinterpret_cast<uintptr_t>(call.place->line), [&] {
      const std::string kinds = memory::kinds_text(alive);
      Finding made{call.key, concat({failure_sentence(pool, failure), kinds.empty() ? "" : ": ",
                                     kinds, "."})};
      if (failure.moment.reserved_bytes) {
        made.message += concat(
            {" The allocator had reserved ", format_bytes(*failure.moment.reserved_bytes), "."});
      }
      if (failure.killed)
        made.message += " The trace cannot tell why it stops: `dmesg` or the job's log can.";
      if (!failure.fatal) made.message += " The program caught the error.";
      made.certain = !failure.killed;
      made.urgency = failure.fatal ? Urgency::kFailure : Urgency::kSilent;
      constexpr size_t kMaxCited = 3;
      for (const memory::LiveBlock& live : alive.largest) {
        if (made.related.size() == kMaxCited || live.block.seen_late) continue;
        const TensorName* name = live.block.name.get();
        made.related.push_back(
            {concat({format_bytes(live.block.bytes), " of what was alive",
                     name != nullptr ? concat({", ", shown_name(shown_path(name->name)), ","}) : "",
                     " come from here"}),
             live.block.made->key});
      }
      return made;
    });
    if (finding == nullptr) return;
    if (failure.fatal) finding->explains.insert(pool.process.key());
    if (pool.process.rank >= 0) finding->ranks.push_back(pool.process.rank);
    std::ranges::sort(finding->ranks);
  }
};

}  // namespace

const RuleInfo kOutOfMemory{"out-of-memory", make_rule<OutOfMemory>, kRecordedMemory, false,
                            "`torchtap memory` lists what was alive by module and line, and what "
                            "checkpointing would save."};

}  // namespace torchtap::questions::check
