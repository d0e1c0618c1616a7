// clip-before-unscale: gradients are clipped while they still carry GradScaler's loss scale.
//
//   scaler.scale(loss).backward()
//   clip_grad_norm_(model.parameters(), 1.0)    # with no scaler.unscale_(optimizer) before it
//
// A program may instead multiply its limit by scaler.get_scale(). Then it has read the scale, and
// the clipped gradients are still of the scale's order.
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

class ClipBeforeUnscale final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    if (at.in_phase(Phase::kBackward)) return;
    if (at.is(Trait::kReadsOut) && !at.inputs().empty() && at.inputs()[0].before != nullptr) {
      read_numbers_[hash_number(at, at.inputs()[0].before->summary.max)] = true;
    }
    if (at.is(Trait::kChecksScaledGradients) || at.is(Trait::kFusedAdam) ||
        at.is(Trait::kFusedSgd)) {
      return unscale(at);
    }
    if (!at.is(Trait::kMultiplies) && !at.is(Trait::kDivides) && !at.is(Trait::kClamps)) return;
    for (const Operand* result : at.results()) {
      if (result->written && run().lineage.is_gradient(*result) && clips(at, *result))
        note_clip(at, *result);
    }
  }

 private:
  struct Clip {
    uint64_t pass = 0;
    CallKey call;
    uint64_t line = 0;
    double sum_of_squares = 0;
  };

  static uint64_t hash_number(const CheckedCall& at, double number) {
    return mix(at.call().process_key(),
               std::bit_cast<uint32_t>(static_cast<float>(std::min(number, 1e38))));
  }

  // By value, or by a factor that is computed from the gradients' norm.
  bool clips(const CheckedCall& at, const Operand& gradient) {
    if (gradient.before == nullptr || gradient.after == nullptr ||
        gradient.before->non_finite() != 0 || gradient.after->norm() >= gradient.before->norm()) {
      return false;
    }
    const Operand* factor = at.source(gradient, "other");
    return at.is(Trait::kClamps) || (factor != nullptr && run().lineage.gradient_behind(*factor));
  }

  void note_clip(const CheckedCall& at, const Operand& gradient) {
    std::shared_ptr<Clip>& clip = last_clips_[at.call().process_key()];
    const uint64_t pass = run().training.progress().backward_passes;
    if (!clip || clip->pass != pass || clip->line != at.line()) {
      clip = std::make_shared<Clip>(Clip{pass, at.key(), at.line()});
    }
    clip->sum_of_squares += gradient.after->summary.sum_of_squares;
    clipped_.set(gradient, clip);
  }

  void unscale(const CheckedCall& at) {
    // A fused optimizer is given the scale, and divides by it itself.
    const Operand* inverse = at.tensor("inv_scale");
    const Operand* given = inverse != nullptr ? inverse : at.tensor("grad_scale");
    if (clipped_.empty() || given == nullptr || given->before == nullptr) return;
    const double scale =
        inverse != nullptr ? 1 / given->before->summary.max : given->before->summary.max;
    for (const Operand& input : scale > 1 ? std::span(at.inputs()) : std::span<const Operand>()) {
      const std::shared_ptr<Clip> found = clipped_.of(input).value_or(nullptr);
      if (!found || found->pass != run().training.progress().backward_passes) continue;
      const Clip& clip = *found;
      const double norm = std::sqrt(clip.sum_of_squares);
      constexpr double kSmallestLimit = 0.01;
      if (norm >= kSmallestLimit * scale && read_numbers_.find(hash_number(at, scale)) != nullptr)
        continue;
      verdict().report(clip.line, input.name, [&] {
        return Finding{
            clip.call,
            concat({"This call clips gradients that are still multiplied by the loss scale, ",
                    rounded(scale, 6), ". Their norm is ", rounded(norm),
                    " after clipping, and only ", rounded(norm / scale),
                    " once they are unscaled."}),
            {{"they are unscaled here", at.key()}}};
      });
    }
  }

  std::unordered_map<uint64_t, std::shared_ptr<Clip>> last_clips_;  // By process.
  Marks<std::shared_ptr<Clip>> clipped_;
  RecentMap<bool> read_numbers_{size_t{1} << 16};
};

}  // namespace

const RuleInfo kClipBeforeUnscale{"clip-before-unscale", make_rule<ClipBeforeUnscale>,
                                  kRecordedProgram | kRecordedValues, false,
                                  "Call scaler.unscale_(optimizer) before clipping."};

}  // namespace torchtap::questions::check
