// lossy-cast: whole numbers that tell things apart go into a dtype that cannot hold them all.
//
//   torch.arange(600).to(torch.bfloat16)    # 256 and 257 become the same number
//
// That covers positions, which come from arange(), and identifiers or time steps, which enter as
// data or are drawn. Integers that are computed from others, such as counts, distances and
// quantised products, are quantities, for which a relative error does no harm. So are divisors.
#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

enum class WholeNumbers : uint8_t { kPositions, kIdentifiers, kQuantities };

class LossyCast final : public Rule {
 public:
  using Rule::Rule;

  void see(const CheckedCall& at) override {
    if (!at.in_phase(Phase::kForward)) return;
    if (!unused_.empty()) note_uses(at);
    for (const Operand* result : at.results()) {
      const std::optional<WholeNumbers> kind = kind_of_result(at, *result);
      if (is_floating(result->dtype)) judge(at, *result);
      kinds_.set(*result, kind);
    }
  }

  void finish() override {
    for (const auto& [line, cast] : casts_) {
      if (!cast.divides) verdict().report(line, [&] { return cast.finding; });
    }
  }

 private:
  struct Cast {
    Finding finding;
    bool divides = false;  // The first use of its result shows that it holds quantities.
  };

  static bool is_divisor(const CheckedCall& at, const Operand& tensor) {
    return at.is(Trait::kInverts) || (at.is(Trait::kDivides) && tensor.is_passed_as("other"));
  }

  void note_uses(const CheckedCall& at) {
    for (const Operand& input : at.inputs()) {
      const std::optional<uint64_t> line = input.read ? unused_.of(input) : std::nullopt;
      if (!line) continue;
      casts_[*line].divides = is_divisor(at, input);
      unused_.set(input, std::nullopt);
    }
  }

  // Narrower integers are samples of sound or images, or quantised values.
  std::optional<WholeNumbers> kind_of(const Operand& tensor) {
    if (const std::optional<WholeNumbers> known = kinds_.of(tensor)) return known;
    return one_of(tensor.dtype, {"int64", "int32"}) ? std::optional(WholeNumbers::kIdentifiers)
                                                    : std::nullopt;
  }

  std::optional<WholeNumbers> kind_of_result(const CheckedCall& at, const Operand& result) {
    const bool floating = is_floating(result.dtype);
    const auto is_whole = [&](std::string_view name) {
      const double number = at.number(name).value_or(0);
      return number == std::floor(number);
    };
    if (at.is(Trait::kEnumerates)) {
      return is_whole("start") && is_whole("step") ? std::optional(WholeNumbers::kPositions)
                                                   : std::nullopt;
    }
    if (at.is(Trait::kWrapsData) || at.is(Trait::kDrawsIntegers)) return std::nullopt;
    const bool shifts = at.is(Trait::kAdds) && at.inputs().size() == 1 && is_whole("other");
    if ((shifts || at.is(Trait::kRearranges)) && !at.inputs().empty()) {
      const Operand& source = at.is(Trait::kCopiesInPlace) ? at.inputs().back() : at.inputs()[0];
      const std::optional<WholeNumbers> kind = kind_of(source);
      if (kind == WholeNumbers::kPositions || (kind && !floating)) return kind;
    }
    return floating ? std::nullopt : std::optional(WholeNumbers::kQuantities);
  }

  void judge(const CheckedCall& at, const Operand& result) {
    const double spacing = spacing_of(result.dtype);
    if (at.is(Trait::kEnumerates) && kind_of_result(at, result) && result.after != nullptr) {
      // The largest one has itself been rounded, so the count is the better evidence.
      const double step = std::abs(at.number("step").value_or(1));
      const double largest = std::abs(at.number("start").value_or(0)) +
                             step * (static_cast<double>(result.elements()) - 1);
      if (largest * spacing > 2 * step) report(at, result, largest, "positions");
      return;
    }
    const bool casts = at.is(Trait::kCopiesToNew) || at.is(Trait::kCopiesInPlace);
    if (!casts && !at.is(Trait::kMultiplies) && !at.is(Trait::kDivides) && !at.is(Trait::kAdds))
      return;
    at.for_each_source(result, [&](const Operand& source) {
      if (source.before == nullptr || source.before->count < 2 ||
          spacing_of(source.dtype) >= spacing)
        return;
      const Summary& values = source.before->summary;
      const double largest = source.before->largest_magnitude();
      if (largest * spacing <= 2) return;
      const std::optional<WholeNumbers> kind = kind_of(source);
      const double range = values.max - values.min;
      if (range == 0 || is_divisor(at, source)) return;
      if (kind == WholeNumbers::kPositions) {
        report(at, result, largest, "positions");
      } else if (casts && spacing > spacing_of("float32")) {
        if (kind == WholeNumbers::kIdentifiers) report(at, result, largest, "integers");
      } else if (casts && range < largest * spacing * static_cast<double>(source.before->count)) {
        // In float32 only numbers that lie close together collide, as timestamps do.
        report(at, result, largest, "numbers");
      }
    });
  }

  void report(const CheckedCall& at, const Operand& result, double largest, std::string_view what) {
    const auto [cast, added] = casts_.try_emplace(at.innermost_line());
    if (!added) return;
    unused_.set(result, at.innermost_line());
    cast->second.finding = {
        at.key(), concat({op_text(at.call()), " puts ", what, " of up to ", rounded(largest, 17),
                          " into ", result.dtype, ", which holds every whole number only up to ",
                          rounded(2 / spacing_of(result.dtype), 17),
                          ". Beyond that, neighbours become the same number."})};
  }

  std::map<uint64_t, Cast> casts_;  // The first of each line.
  Marks<uint64_t> unused_;          // Their results, with those lines.
  Marks<WholeNumbers> kinds_;
};

}  // namespace

const RuleInfo kLossyCast{
    "lossy-cast", make_rule<LossyCast>, kRecordedValues, true,
    "Keep such numbers in an integer or a wider dtype, outside autocast, and cast only what is "
    "computed from them."};

}  // namespace torchtap::questions::check
