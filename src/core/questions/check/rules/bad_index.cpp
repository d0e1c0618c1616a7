// bad-index: an index is outside the dimension that it indexes.
//
//   positions = torch.arange(length) + 2
//   nn.Embedding(length, 64)(positions)     # IndexError: index out of range in self
//
// In a run that has failed, each integer tensor carries the calls that made its smallest and its
// largest value. A device reports the error at some later call, so there the ranges alone decide.
#include "core/model/indexing.h"
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

struct Extreme {
  CallKey call;
  std::optional<double> value;
  bool entered = false;  // The call has only brought the data into torch.
  // Before a number was added to it, which is to blame only if it was in range until then.
  std::optional<std::pair<CallKey, double>> unshifted{};
};

using Extremes = std::array<Extreme, 2>;  // The smallest, and the largest.

class BadIndex final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    if (run().failed.empty()) return;
    see_composite(at);
    if (at.is(Trait::kAdoptsStorage) && !at.outputs().empty()) {
      const Extreme entered{at.key(), std::nullopt, true};
      ranges_.set(at.outputs()[0], Extremes{entered, entered});
    }
    for (const Operand* result : at.results()) {
      if (!is_floating(result->dtype)) {
        ranges_.set(*result, Extremes{extreme_of(at, *result, 0), extreme_of(at, *result, 1)});
      }
    }
  }

  void see_composite(const CheckedCall& at) override {
    const FailedProcess* ended = run().ended_by(at.call());
    const bool on_device =
        !at.inputs().empty() &&
        at.call().header().device_types[at.inputs()[0].type.tensor().device.type] != "cpu";
    if (ended == nullptr && on_device) ended = run().failure_of(at.call().process_key());
    if (ended == nullptr) return;
    for (const IndexUse& use : index_uses(at.call())) judge(at, use, *ended);
  }

 private:
  static std::optional<double> bound_of(const TensorValues* values, size_t side) {
    if (values == nullptr || values->count == 0) return std::nullopt;
    return side == 0 ? values->summary.min : values->summary.max;
  }

  Extreme extreme_of(const CheckedCall& at, const Operand& result, size_t side) {
    const Extreme own{at.key(), bound_of(result.after, side), at.is(Trait::kWrapsData)};
    const bool shifts = at.is(Trait::kAdds) && at.inputs().size() == 1;
    const bool moves = at.is(Trait::kRearranges) || at.is(Trait::kSelects) || result.written;
    const bool joins = at.is(Trait::kConcatenates) || at.is(Trait::kStacks);
    std::optional<Extreme> found;
    at.for_each_source(result, [&](const Operand& source) {
      const bool indexes = source.is_passed_as("index") || source.is_passed_as("indices");
      if (found || indexes || source.dtype == "bool" || is_floating(source.dtype)) return;
      const std::optional<Extremes> known = ranges_.of(source);
      const std::optional<double> before = bound_of(source.before, side);
      const Extreme from = known ? (*known)[side] : Extreme{at.key(), before, true};
      const bool gathers = at.is(Trait::kRearranges) && !joins;
      if (shifts && before) {
        found = own;
        found->unshifted = {from.call, *before};
      } else if (gathers || (moves && own.value && before == own.value)) {
        found = from;
        if (own.value) found->value = own.value;
      }
    });
    return found.value_or(own);
  }

  void judge(const CheckedCall& at, const IndexUse& use, const FailedProcess& ended) {
    const Operand& index = at.inputs()[use.input];
    const Extreme unseen{at.key(), std::nullopt, true};
    const Extremes known = ranges_.of(index).value_or(Extremes{unseen, unseen});
    const auto is_bad = [&](double value) { return value < use.first || value >= use.end; };
    std::array<std::optional<double>, 2> bounds;
    for (size_t side = 0; side < 2; ++side) {
      bounds[side] = at.call().at(Level::kOp) ? bound_of(index.before, side) : known[side].value;
    }
    const auto is_refused = [&](std::optional<double> bound) {
      return bound && is_bad(*bound) && bound != use.ignored;
    };
    const bool too_large = is_refused(bounds[1]);
    const bool too_small = is_refused(bounds[0]);
    // The ignored label can hide another that is out of range.
    const bool hidden = !bounds[0] || bounds[0] == use.ignored || bounds[1] == use.ignored;
    if (!too_large && !too_small && !(hidden && says_out_of_range(at.call()))) return;

    const size_t side = too_large || !bounds[0] || bounds[1] == use.ignored ? 1 : 0;
    const Extreme& cause = known[side];
    const bool was_bad = cause.unshifted && is_bad(cause.unshifted->second);
    Finding* finding = verdict().report(at.line(), [&] {
      const auto whole = [](double value) { return rounded(value, 17); };
      Finding made{was_bad ? cause.unshifted->first : cause.call};
      made.message =
          concat({cause.entered ? "Data that enters here holds " : "This call made ",
                  too_large || too_small ? "the index " + whole(bounds[side].value_or(0))
                                         : "an index that is out of range",
                  ", and ", op_text(at.call()), " accepts only ", whole(use.first), " to ",
                  whole(use.end - 1), " for ", name_or(at.inputs()[0].name, "its tensor"), " ",
                  type_text(at.call(), at.inputs()[0]), "."});
      made.related = {{"the call that was given it", at.key()}};
      made.urgency = Urgency::kCauseOfFailure;
      return made;
    });
    if (finding != nullptr) finding->explains.insert(ended.key);
  }

  static bool says_out_of_range(const Call& call) {
    return call.error && has_part(call.error->message, "out of ") &&
           !has_part(call.error->message, "Dimension out of");
  }

  Marks<Extremes> ranges_;
};

}  // namespace

const RuleInfo kBadIndex{
    "bad-index", make_rule<BadIndex>, kRecordedProgram, false,
    "Enlarge the table or the number of classes, or bring the indices into range where they are "
    "made. Look for labels that start at 1, added tokens, and sequences beyond the longest "
    "position."};

}  // namespace torchtap::questions::check
