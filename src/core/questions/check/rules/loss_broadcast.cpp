// loss-broadcast: predictions of shape [N, 1] meet targets of shape [N], so the loss is taken over
// all N x N pairs.
//
//   (model(x) - y).square().mean()
//
// A pairwise loss does the same on purpose. But it pairs values that both have gradients or that
// have one source, adds the dimension on that very line, or goes on to mask, rank or exponentiate
// the matrix. So only a matrix that is simply totalled, as a distance is, counts.
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

struct Broadcast {
  CallKey call;
  uint64_t line = 0;
  uint64_t elements = 0;
  std::shared_ptr<const std::string> shapes;
};

class LossBroadcast final : public Rule {
 public:
  using Rule::Rule;

  // The losses of torch.nn.functional broadcast their arguments first.
  void see_composite(const CheckedCall& at) override {
    if (!at.is(Trait::kBroadcasts) || !at.call().origin().api.value_or("").ends_with("_loss"))
      return;
    if (const std::optional<Broadcast> broadcast = broadcast_in(at))
      report(*broadcast, std::nullopt);
  }

  void see(const CheckedCall& at) override {
    if (!at.in_phase(Phase::kForward) || at.outputs().empty()) return;
    const Operand& result = at.outputs()[0];
    if (at.is(Trait::kKeepsValues)) {
      if (!result.sizes().empty() && result.sizes().back() == 1 && !at.inputs().empty() &&
          at.inputs()[0].sizes().size() < result.sizes().size()) {
        columns_[at.call().process_key() + result.ref->id] = at.line();
      }
      return;
    }
    std::optional<Broadcast> broadcast = carried(at, result);
    if (!broadcast && at.is(Trait::kPointwise) && is_floating(result.dtype) && is_accidental(at)) {
      broadcast = broadcast_in(at);
    }
    if (broadcast && result.elements() == 1 && result.requires_grad()) report(*broadcast, at.key());
    matrices_.set(result, std::move(broadcast));
  }

 private:
  // The two arguments are of shapes [..., N, 1] and [..., N].
  static std::optional<Broadcast> broadcast_in(const CheckedCall& at) {
    if (at.inputs().size() != 2 || at.outputs().empty()) return std::nullopt;
    const Operand& left = at.inputs()[0];
    const Operand& right = at.inputs()[1];
    const auto [shorter, longer] = left.sizes().size() < right.sizes().size()
                                       ? std::pair(left.sizes(), right.sizes())
                                       : std::pair(right.sizes(), left.sizes());
    const uint64_t elements = at.outputs()[0].elements();
    if (longer.size() != shorter.size() + 1 || longer.back() != 1 ||
        left.storage == right.storage ||
        !std::ranges::equal(shorter, longer.first(shorter.size())) || elements <= left.elements()) {
      return std::nullopt;
    }
    const Call& call = at.call();
    return Broadcast{at.key(), at.line(), elements,
                     std::make_shared<const std::string>(
                         concat({type_text(call, left), " against ", type_text(call, right), " to ",
                                 type_text(call, at.outputs()[0])}))};
  }

  bool is_accidental(const CheckedCall& at) {
    if (at.inputs().size() != 2 || at.inputs()[0].sizes().size() == at.inputs()[1].sizes().size() ||
        std::ranges::all_of(at.inputs(), &Operand::requires_grad)) {
      return false;
    }
    return std::ranges::none_of(at.inputs(), [&](const Operand& input) {
      const uint64_t* line = columns_.find(at.call().process_key() + input.ref->id);
      return line != nullptr && *line == at.line();
    });
  }

  std::optional<Broadcast> carried(const CheckedCall& at, const Operand& result) {
    const bool keeps = (at.is(Trait::kPointwise) && !at.is(Trait::kSquashes)) ||
                       at.is(Trait::kTotals) || at.is(Trait::kCopiesToNew) || at.is(Trait::kLoss);
    std::optional<Broadcast> broadcast = keeps ? matrices_.among_sources(at, result) : std::nullopt;
    if (!broadcast) return broadcast;
    for (const Operand& input : at.inputs()) {
      // Another matrix of pairs, such as a mask, shows that the pairs are meant.
      if (input.elements() >= broadcast->elements && !matrices_.of(input) &&
          std::ranges::count(input.type.strides(), 0) == 0)
        return std::nullopt;
    }
    return broadcast;
  }

  void report(const Broadcast& broadcast, const std::optional<CallKey>& total) {
    verdict().report(broadcast.line, [&] {
      Finding finding{
          broadcast.call,
          concat(
              {"This call broadcasts ", *broadcast.shapes,
               ", so the loss pairs each sample's prediction with the targets of all samples."})};
      if (total) finding.related = {{"the pairs are totalled here", *total}};
      return finding;
    });
  }

  Marks<Broadcast> matrices_;
  // For a view with a new last dimension, the line that has added it.
  RecentMap<uint64_t> columns_{size_t{1} << 12};
};

}  // namespace

const RuleInfo kLossBroadcast{"loss-broadcast", make_rule<LossBroadcast>, kRecordedGradients, true,
                              "Give both the same shape, with squeeze(-1) or unsqueeze(-1)."};

}  // namespace torchtap::questions::check
