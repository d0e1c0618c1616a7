// memory-growth: the verdict of `torchtap memory` on what rises step after step.
//
//   losses.append(loss)   # keeps the graph of every step
//   outputs.append(model(x))   # in an evaluation without no_grad, also all that it has saved
//
// It spares warm-up, bounded caches, and numbers that are logged without a graph: see growth.h.
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

using memory::Growth;

class MemoryGrowth final : public Rule {
 public:
  explicit MemoryGrowth(CheckedRun& checked) : Rule(checked) { checked.follow_memory(); }

  void finish() override {
    const memory::MemoryFindings& found = run().memory_findings();
    if (std::max(found.steps, found.model_calls) < memory::kMinSteps) {
      verdict().doubt({concat({"growth shows only over ", std::to_string(memory::kMinSteps),
                               " steps, or calls of a model, in a row"})});
    }
    for (const Growth& growth : found.growth) {
      // The lines of the tensors that a graph holds are not the ones to change.
      if (growth.is_finding())
        report(found, growth, growth.is_from_graph() ? nullptr : growth.call->place->line);
    }
  }

 private:
  void report(const memory::MemoryFindings& found, const Growth& growth, const SourceLine* line) {
    const PoolSurvey& pool = found.survey.pools()[growth.pool];
    Finding* finding = verdict().report(reinterpret_cast<uintptr_t>(line), [&] {
      uint64_t rate = growth.is_from_graph() ? 0 : growth.bytes_per_step;
      for (const Growth& other : found.growth) {
        if (growth.is_from_graph() && other.is_from_graph() && other.pool == growth.pool &&
            other.by_model_call == growth.by_model_call) {
          rate += other.bytes_per_step;
        }
      }
      Finding made{growth.call->key, memory::explain(growth)};
      if (rate != 0) {
        made.message +=
            concat({" Tensors on ", printable(pool.device), " grow by ", format_bytes(rate),
                    growth.by_model_call ? " with each call." : " a step."});
      }
      if (growth.is_from_graph())
        made.message += " The graph's nodes take host memory besides, which is not counted.";
      if (growth.view) made.related = {{"the view is made here", growth.view->key}};
      made.fix = memory::remedy(growth);
      return made;
    });
    if (finding != nullptr && pool.failure && pool.failure->fatal)
      finding->urgency = Urgency::kCauseOfFailure;
  }
};

}  // namespace

const RuleInfo kMemoryGrowth{"memory-growth", make_rule<MemoryGrowth>, kRecordedMemory, false, ""};

}  // namespace torchtap::questions::check
