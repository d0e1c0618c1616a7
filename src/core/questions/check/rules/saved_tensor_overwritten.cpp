// saved-tensor-overwritten: backward has read other values than forward saved, and did not notice.
//
//   weights = scores.softmax(1)
//   weights.data /= weights.max()    # `.data` and NumPy bypass the version counter
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

// A transpose or a conjugate has another hash, but the same largest magnitude, and the same norm up
// to its rounding, which on a device is that of float32.
bool has_other_values(const Summary& saved, const Summary& read, bool same_order) {
  constexpr double kRounding = 1e-3;
  if (same_order) return saved.hash != read.hash;
  return std::max(-saved.min, saved.max) != std::max(-read.min, read.max) ||
         std::abs(saved.sum_of_squares - read.sum_of_squares) > kRounding * saved.sum_of_squares;
}

class SavedTensorOverwritten final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    if (!at.call().context.node_name || at.call().recomputed()) return;
    for (const Operand& input : at.inputs()) {
      if (input.before == nullptr || !input.read) continue;
      // Batch norm saves its running statistics, and in training its backward does not use them.
      if (input.parameter->name.starts_with("running_") && at.number("train") != 0) continue;
      const std::span<const Saving> savings = run().saved.in_storage_of(input);
      const auto latest = std::find_if(savings.rbegin(), savings.rend(), [&](const Saving& saving) {
        return saving.is_held_for(at.call()) && has_same_elements(saving, at, input);
      });
      if (latest != savings.rend()) judge(at, input, *latest);
    }
  }

 private:
  static bool has_same_elements(const Saving& saving, const CheckedCall& at, const Operand& input) {
    const Region region = input.memory(at.call()).region;
    return saving.dtype == input.type.tensor().dtype && saving.region.covers(region) &&
           region.covers(saving.region) && (!saving.values || saving.count == input.before->count);
  }

  void judge(const CheckedCall& at, const Operand& input, const Saving& saving) {
    const bool same_order = saving.order == order_of(input);
    if (saving.values ? !has_other_values(*saving.values, input.before->summary, same_order)
                      : !saving.changed) {
      return;
    }
    verdict().report(saving.write ? saving.write_line : at.line(), input.name, [&] {
      const std::string tensor =
          name_or(input.name, "a tensor") + " " + type_text(at.call(), input);
      Finding finding{saving.write.value_or(saving.call)};
      finding.message =
          saving.write
              ? concat({"This call changed ", tensor,
                        " that autograd had saved, in a way that autograd "
                        "does not see. Backward then used the new values, so its gradients are "
                        "wrong."})
              : concat(
                    {"Code outside torch, such as NumPy, changed ", tensor,
                     " after this call had "
                     "saved it. Backward then used the new values, so its gradients are wrong."});
      if (saving.write) finding.related.push_back({"this call saved it for backward", saving.call});
      finding.related.push_back({"backward read it here", at.key()});
      return finding;
    });
  }
};

}  // namespace

const RuleInfo kSavedTensorOverwritten{
    "saved-tensor-overwritten", make_rule<SavedTensorOverwritten>,
    kRecordedProgram | kRecordedValues, false,
    "Write to a clone, or write after backward(). With "
    "`detach()` in the place of `.data`, autograd notices such a write."};

}  // namespace torchtap::questions::check
