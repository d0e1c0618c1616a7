// nondeterministic: the same operator has given two results for the same bits.
//
//   table.index_put_((rows,), values, accumulate=True)    # threads add in any order
//
// A call is compared only if the trace holds all that its result depends on. A custom operator may
// keep state or draw numbers of its own, so for those only a difference in rounding counts.
#include "core/questions/check/rule.h"
#include "core/reader/signature_cache.h"

namespace torchtap::questions::check {
namespace {

class Nondeterministic final : public Rule {
 public:
  using Rule::Rule;

  void see_event(const CheckedCall& at) override {
    if (at.call().event() != EventKind::kExported) return;
    for (const Operand& tensor : at.inputs()) shared_.set(tensor, true);
  }

  void see(const CheckedCall& at) override {
    if (at.is(Trait::kSharesStorage) && !at.outputs().empty()) shared_.set(at.outputs()[0], true);
    const std::optional<uint64_t> key = key_of(at);
    if (!key) return;
    Outcome now{*key, at.key()};
    for (const Operand* result : at.results()) {
      if (result->after == nullptr) continue;
      now.hash = mix(now.hash, result->after->summary.hash);
      now.sum_of_squares += result->after->summary.sum_of_squares;
      // The bits of a NaN depend on the order of its operands.
      if (result->after->summary.nans != 0) return;
    }
    Outcome& first = outcomes_[*key];
    if (first.key != *key) first = now;
    if (first.hash == now.hash || now.hash == 0) return;
    constexpr double kRounding = 1e-3;
    const bool close =
        std::abs(first.sum_of_squares - now.sum_of_squares) <= kRounding * now.sum_of_squares;
    if (!close && base_name(at.call().op()).empty()) return;
    verdict().report(at.site(), [&] {
      return Finding{
          at.key(),
          concat({op_text(at.call()), " gave two results for the same arguments, bit for bit. ",
                  close
                      ? "They have nearly the same norm, as when terms are added in another order."
                      : "They differ by more than rounding."}),
          {{"the earlier call", first.call}}};
    });
  }

 private:
  struct Outcome {
    uint64_t key = 0;
    CallKey call;
    uint64_t hash = 0;
    double sum_of_squares = 0;
  };

  // 0 if an argument's content is not in the trace.
  static uint64_t hash_of_arguments(const Call& call) {
    for (ValueReader reader(call.arguments->values); !reader.done();) {
      if (reader.value().tag == Tag::kOpaque) return 0;
    }
    return hash_words(call.arguments->values, hash_text(call.op().dotted_name));
  }

  std::optional<uint64_t> key_of(const CheckedCall& at) {
    // Beyond this size the recorder reuses a summary, and can miss what NumPy has written.
    constexpr uint64_t kAlwaysReadElements = 2048;
    constexpr uint64_t kAlignment = 64;  // A vectorised kernel rounds by where its data begins.
    const Call& call = at.call();
    if (at.results().empty() || call.random_state != 0 || call.raised() ||
        at.is(Trait::kCollective) || at.is(Trait::kWaitsForCollective) ||
        at.is(Trait::kDrawsNumbers)) {
      return std::nullopt;
    }
    uint64_t key = arguments_.get(*call.arguments, [&] { return hash_of_arguments(call); });
    if (key == 0) return std::nullopt;
    bool reads = false;
    for (const Operand& input : at.inputs()) {
      // A kernel may leave a part of what it writes as it was.
      if (!input.read && !call.op().has(kOperatorKernel)) continue;
      if (input.before == nullptr || !input.has(TensorType::kHasStrides) ||
          input.dtype.starts_with('q') ||
          (input.before->count > kAlwaysReadElements && shared_.of(input))) {
        return std::nullopt;
      }
      reads = true;
      key = mix(key + static_cast<uint64_t>(input.ref->offset) % kAlignment,
                input.before->summary.hash);
    }
    if (!reads) return std::nullopt;
    for (const Operand* result : at.results()) {
      key = mix(key, 2 * result->type.operand + (result->after != nullptr ? 1 : 0));
    }
    return mix(key + call.process_key(), 2 * call.settings + (call.grad_enabled() == true ? 1 : 0));
  }

  SignatureCache<uint64_t> arguments_;
  PagedTable<Outcome, 16 * kCacheSlots> outcomes_;  // A new one takes the slot of an old one.
  Marks<bool> shared_;
};

}  // namespace

const RuleInfo kNondeterministic{
    "nondeterministic", make_rule<Nondeterministic>, kRecordedValues | kRecordedProgram, false,
    "Call torch.use_deterministic_algorithms(True) if runs must "
    "repeat. If the results differ by more than rounding, look for duplicate indices in a write."};

}  // namespace torchtap::questions::check
