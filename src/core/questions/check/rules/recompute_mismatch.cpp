// recompute-mismatch: checkpointing has computed something else than the forward pass did.
//
//   checkpoint(block_with_dropout, x, preserve_rng_state=False)
//
// Each result of a step's forward passes is kept under its module, line, operator and shape. A
// recomputed result must be among those, up to rounding: a reentrant checkpoint can choose other
// kernels, and a GPU's may add in any order. Once a pass has rounded differently, later layers
// enlarge that, so only a gross difference counts. A draw must have had the same generator state.
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

// A line that gives more results in one step is not judged.
constexpr size_t kMaxResultsOfLine = 4096;
constexpr size_t kMaxKeptResults = size_t{1} << 21;
constexpr double kGrossDifference = 0.05;  // As a share of the norm.

struct ForwardResult {
  CallKey call;
  uint64_t hash = 0;
  uint64_t random_state = 0;
  double norm = 0;
  double weighted_sum = 0;

  bool agrees_with(const ForwardResult& other, double tolerance) const {
    if (hash == other.hash) return true;
    if (random_state != 0) return random_state == other.random_state;
    return std::max(std::abs(norm - other.norm), std::abs(weighted_sum - other.weighted_sum)) <=
           tolerance * norm;
  }
};

class RecomputeMismatch final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    const Call& call = at.call();
    // Autocast keeps its casts, and a buffer such as a counter is meant to change each time.
    if (at.results().empty() || at.is(Trait::kCopiesToNew) || at.results()[0]->name != nullptr ||
        !(at.in_phase(Phase::kForward) || call.recomputed())) {
      return;
    }
    const Operand& result = *at.results()[0];
    if (result.after == nullptr || result.after->non_finite() != 0) return;
    Step& step = steps_[call.process_key()];
    if (step.number != call.context.step) {
      kept_ -= step.count;
      step = {call.context.step};
    }
    // A reentrant checkpoint has run its forward pass under no_grad().
    const bool grad_mode =
        call.grad_enabled() == true && !is_reentrant(call.context.node_name.value_or(""));
    const uint64_t key = hash_words(
        result.sizes(), mix(at.innermost_line() + hash_text(call.origin().module.value_or("")),
                            hash_text(call.op().name) + 2 * uint64_t{result.type.tensor().dtype} +
                                (grad_mode ? 1 : 0)));
    const ForwardResult now{call.key, result.after->summary.hash, call.random_state,
                            result.after->norm(), result.after->summary.weighted_sum};
    call.recomputed() ? compare(at, step, key, now) : keep(step, key, now);
  }

 private:
  struct Line {
    std::vector<ForwardResult> results;
    size_t last_match = 0;
    bool incomplete = false;
  };

  struct Step {
    uint64_t number = 0;
    std::unordered_map<uint64_t, Line> lines{};
    size_t count = 0;
    bool incomplete = false;
    uint64_t differing_pass = 0;  // What follows a difference differs too.
    uint64_t inexact_pass = 0;
  };

  void keep(Step& step, uint64_t key, const ForwardResult& result) {
    step.incomplete |= kept_ == kMaxKeptResults;
    if (step.incomplete) return;
    Line& line = step.lines[key];
    line.incomplete |= line.results.size() == kMaxResultsOfLine;
    if (line.incomplete) return;
    line.last_match = line.results.size();
    line.results.push_back(result);
    ++step.count;
    ++kept_;
  }

  static bool is_reentrant(std::string_view node) { return has_part(node, "Checkpoint"); }

  // An adjoint method or a reversible layer also calls modules in backward, on other values. Those
  // run in a Function of the program's, whose name has no number at its end.
  static bool is_checkpoint(std::string_view node) {
    return is_reentrant(node) || (!node.empty() && node.back() >= '0' && node.back() <= '9');
  }

  void compare(const CheckedCall& at, Step& step, uint64_t key, const ForwardResult& now) {
    const uint64_t pass = run().training.progress().backward_passes;
    const auto found = step.lines.find(key);
    if (found == step.lines.end()) step.inexact_pass = pass;
    if (found == step.lines.end() || step.differing_pass == pass ||
        !is_checkpoint(at.call().context.node_name.value_or(""))) {
      return;
    }
    Line& line = found->second;
    if (step.incomplete || line.incomplete) {
      return verdict().doubt({"a step has too many calls to keep their results"});
    }
    const Operand& result = *at.results()[0];
    const bool exact = step.inexact_pass != pass;
    // Rounding can flip a comparison, or the choice of an expert.
    if (!exact && !is_floating(result.dtype) && now.random_state == 0) return;
    const double tolerance =
        exact ? std::max(1e-4, 2 * spacing_of(result.dtype)) : kGrossDifference;
    // Backward takes the layers in reverse, so the match is usually next to the last one.
    const size_t count = line.results.size();
    for (size_t tried = 0; tried < count; ++tried) {
      const size_t index = (line.last_match + count - tried) % count;
      if (!now.agrees_with(line.results[index], tolerance)) continue;
      line.last_match = index;
      if (now.hash != line.results[index].hash) step.inexact_pass = pass;
      return;
    }
    step.differing_pass = pass;
    verdict().report(at.line(), [&] {
      return Finding{
          at.key(),
          concat({"When checkpointing ran ", op_text(at.call()), " again, it ",
                  now.random_state != 0 ? "drew other random numbers" : "gave another result",
                  " than in the forward pass. So the gradients are not those of the loss."}),
          {{"a forward call of that line", line.results[line.last_match].call}}};
    });
  }

  std::unordered_map<uint64_t, Step> steps_;  // By process.
  size_t kept_ = 0;
};

}  // namespace

const RuleInfo kRecomputeMismatch{
    "recompute-mismatch", make_rule<RecomputeMismatch>, kRecordedProgram | kRecordedValues, false,
    "Keep `preserve_rng_state=True` and draw only from torch's default generator. Pass whatever "
    "changes before backward, such as a loop's variable or a module's state, as an argument."};

}  // namespace torchtap::questions::check
