// double-activation: probabilities go where logits belong.
//
//   F.cross_entropy(logits.softmax(1), labels)
//   F.binary_cross_entropy_with_logits(logits.sigmoid().view(-1), targets)
//
// The result of a softmax or sigmoid is followed through views, copies, selections of rows and
// division by a temperature. A softmax counts only along the dimension that is normalised again.
#include "core/model/kernels.h"
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

struct Activation {
  CallKey call;
  uint64_t line = 0;
  bool softmax = false;
  // Of the dimension that a softmax has normalised. The stride is 0 after a copy.
  Word size = 0;
  Word stride = 0;
};

class DoubleActivation final : public Rule {
 public:
  using Rule::Rule;

  void see_composite(const CheckedCall& at) override {
    if (at.is(Trait::kLossOnLogits) && at.in_phase(Phase::kForward) && !at.call().raised())
      judge(at);
  }

  void see(const CheckedCall& at) override {
    if (!at.in_phase(Phase::kForward)) return;
    // Outside a loss, such a call matters only if it is trained through.
    const bool activates =
        at.is(Trait::kNormalisesLogits) || at.is(Trait::kSigmoid) || at.is(Trait::kLogSigmoid);
    if (at.is(Trait::kLossOnLogits) || (activates && at.call().nodes != 0)) judge(at);
    if (is_kernel(at.call())) return see_kernel(at);
    for (const Operand* result : at.results())
      activations_.set(*result, activation_of(at, *result));
  }

 private:
  static std::optional<size_t> dimension(const Operand& tensor, std::optional<double> dim) {
    const auto rank = static_cast<double>(tensor.type.strides().size());
    if (!dim || *dim < -rank || *dim >= rank) return std::nullopt;
    return static_cast<size_t>(*dim < 0 ? *dim + rank : *dim);
  }

  std::optional<Activation> activation_of(const CheckedCall& at, const Operand& result) {
    if (at.is(Trait::kSigmoid)) return Activation{at.key(), at.line()};
    if (at.is(Trait::kGivesProbabilities)) {
      const std::optional<size_t> dim = dimension(result, at.number("dim"));
      if (!dim) return std::nullopt;
      return Activation{at.key(), at.line(), true, result.sizes()[*dim],
                        result.type.strides()[*dim]};
    }
    // A large factor turns probabilities into usable scores.
    const std::optional<double> factor = at.is(Trait::kDivides) ? at.number("other") : std::nullopt;
    if (activations_.empty() ||
        !(at.is(Trait::kRearranges) || at.is(Trait::kAverages) || factor >= 1))
      return std::nullopt;
    std::optional<Activation> found;
    bool all = true;
    at.for_each_source(result, [&](const Operand& source) {
      if (!is_floating(source.dtype)) return;
      found = activations_.of(source);
      all = all && found;
    });
    if (found) found->stride = 0;
    return all ? found : std::nullopt;
  }

  // A compiled model's last operator is known, and the loss is often outside it.
  void see_kernel(const CheckedCall& at) {
    for (const Operand* result : at.results()) activations_.set(*result, std::nullopt);
    const KernelParts parts(at.call());
    for (uint32_t part = 0; part < parts.size(); ++part) {
      const std::vector<const FusedOp*> ops = fused_ops(at.call(), part);
      const Traits last = ops.empty() ? 0 : traits_by_name(ops.back()->op);
      const bool softmax = (last & bit_of(Trait::kGivesProbabilities)) != 0;
      if (softmax || (last & bit_of(Trait::kSigmoid)) != 0) {
        activations_.set(at.inputs()[parts.written_by(part)],
                         Activation{at.key(), at.line(), softmax});
      }
    }
  }

  static bool applies_twice(const CheckedCall& at, const Operand& input, const Activation& first) {
    const bool loss = at.is(Trait::kLossOnLogits);
    if (!at.is(Trait::kNormalisesLogits)) return loss || !first.softmax;
    // Scores from a sigmoid are a known choice for a gate's softmax.
    const std::optional<size_t> dim = dimension(input, at.number("dim"));
    return first.softmax && dim && input.sizes()[*dim] == first.size &&
           (first.stride == 0 || input.type.strides()[*dim] == first.stride);
  }

  void judge(const CheckedCall& at) {
    if (at.inputs().empty()) return;
    const Operand& input = at.inputs()[0];
    const std::optional<Activation> first = activations_.of(input);
    if (!first || !applies_twice(at, input, *first)) return;
    verdict().report(first->line, [&] {
      const std::string_view api = at.call().origin().api.value_or("");
      return Finding{first->call,
                     concat({"The result of this ", first->softmax ? "softmax" : "sigmoid",
                             " goes into ", api.empty() ? op_text(at.call()) : shown_name(api),
                             ", which takes logits or log-probabilities. Values between 0 and 1 ",
                             "flatten the loss, and shrink its gradients."}),
                     {{"the call that takes them for logits", at.key()}}};
    });
  }

  Marks<Activation> activations_;
};

}  // namespace

const RuleInfo kDoubleActivation{
    "double-activation", make_rule<DoubleActivation>, 0, true,
    "Give the loss the raw logits, or log_softmax of them for "
    "nll_loss and kl_div. Apply softmax or sigmoid only where probabilities are needed."};

}  // namespace torchtap::questions::check
