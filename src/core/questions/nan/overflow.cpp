#include "core/questions/nan/overflow.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace torchtap::questions {
namespace {

// The error that counts, relative to the result's largest element or to 1: the rounding of float16.
constexpr double kSignificant = 1e-3;
// An exponential soon exceeds its dtype by far, so its bound is loose: `x / (1 + exp(-x))` is right
// for any `x` in the hundreds. The numerator must be near the limit itself, as in `exp(a) /
// exp(b)`.
constexpr double kSignificantOverExponential = 0.05;
// Clamps that guard against overflow in float16 have bounds from 1e4 up.
constexpr double kClampNearLimit = 1.0 / 16;

float as_magnitude(double value) {
  return static_cast<float>(std::min<double>(value, std::numeric_limits<float>::max()));
}

// The other operand of a product or quotient, whether it is a tensor or a number.
struct Operand {
  double largest = 1;
  double typical = 1;  // The smallest magnitude, or the root mean square if the range holds 0.
  bool may_be_zero = false;

  explicit Operand(double number)
      : largest(std::fabs(number)), typical(largest), may_be_zero(number == 0) {}
  explicit Operand(const TensorValues& values)
      : largest(values.largest_magnitude()),
        typical(std::max(values.summary.min, -values.summary.max)),
        may_be_zero(values.may_hold_zero()) {
    if (may_be_zero) typical = values.norm() / std::sqrt(static_cast<double>(values.finite()) + 1);
  }
};

Operand other_operand(const FollowedCall& at, const TensorValues& input,
                      const TensorValues& result) {
  const std::vector<const TensorValues*> inputs = at.inputs_of(result);
  const auto other = std::find_if(inputs.rbegin(), inputs.rend(),
                                  [&](const TensorValues* values) { return values != &input; });
  if (other != inputs.rend()) return Operand(**other);
  return Operand(at.number("other").value_or(at.number("scalar").value_or(1)));
}

bool is_divisor(const FollowedCall& at, const TensorValues& input, const TensorValues& result) {
  if (!is(at.call, Trait::kDivides)) return false;
  const std::vector<const TensorValues*> inputs = at.inputs_of(result);
  return inputs.size() > 1 && inputs.back() == &input;
}

// The power that the call raises its only tensor to, if that is all that it does.
std::optional<double> power_of(const FollowedCall& at) {
  if (is(at.call, Trait::kPower)) return at.number("exponent");
  const bool root = is(at.call, Trait::kTakesRoot);
  if (is(at.call, Trait::kInverts)) return root ? -0.5 : -1;
  return root ? std::optional(0.5) : std::nullopt;
}

}  // namespace

NewInf classify_inf(const FollowedCall& at, const TensorValues& result) {
  const Call& call = at.call;
  if (result.infs() == 0) return {};
  if (is(call, Trait::kLogarithm)) {
    return {result.summary.positive_infs == 0 ? InfKind::kLogOfZero : InfKind::kOther};
  }
  // A fused kernel may as well have divided by zero.
  if (call.part && !is(call, Trait::kExponential) && at.dtype(result) != "float16") return {};
  const std::vector<const TensorValues*> inputs = at.inputs_of(result);
  const std::optional<double> power = power_of(at);
  if (!inputs.empty() && power.value_or(1) < 0 && inputs[0]->may_hold_zero()) return {};
  if (!inputs.empty() && is(call, Trait::kDivides) &&
      other_operand(at, *inputs[0], result).may_be_zero) {
    return {};
  }
  const double limit = largest_value(at.dtype(result));
  if (is(call, Trait::kExponential) || (is(call, Trait::kPower) && !power)) {
    return {InfKind::kExponentialOverflow, as_magnitude(limit)};
  }
  // Kernels add the squares of float16 values up in float32.
  const bool squares = is(call, Trait::kSumsSquares) && at.dtype(result) != "float16";
  return {InfKind::kOverflow, as_magnitude(squares ? std::sqrt(limit) : limit)};
}

float magnitude_after(const FollowedCall& at, const TensorValues& input, const TensorValues& result,
                      float magnitude) {
  const Call& call = at.call;
  if (magnitude == 0 || magnitude == kTrulyInfinite || is(call, Trait::kKeepsMagnitude)) {
    return magnitude;
  }
  if (const auto power = power_of(at)) return as_magnitude(std::pow(magnitude, *power));
  if (is(call, Trait::kLogarithm)) return std::log10(std::max(magnitude, 1.0F));
  if (is(call, Trait::kAverages)) {
    return as_magnitude(magnitude * static_cast<double>(result.count) /
                        static_cast<double>(input.count));
  }
  if (is(call, Trait::kMultiplies)) {
    const Operand factor = other_operand(at, input, result);
    return factor.typical > 0 ? as_magnitude(magnitude * factor.typical) : 0;
  }
  if (is(call, Trait::kDivides)) {
    const Operand divisor = other_operand(at, input, result);
    return divisor.largest > 0 ? as_magnitude(magnitude / divisor.largest) : magnitude;
  }
  return 0;
}

std::optional<double> lost_quotient(const FollowedCall& at, const TensorValues& input,
                                    const TensorValues& result, float magnitude) {
  if (const auto power = power_of(at); power && *power < 0) return std::pow(magnitude, *power);
  if (!is_divisor(at, input, result)) return std::nullopt;
  const double numerator = other_operand(at, input, result).largest;
  return numerator > 0 ? numerator / magnitude : 0;
}

std::optional<double> lost_after(const FollowedCall& at, const TensorValues& input,
                                 const TensorValues& result, double lost) {
  if (is(at.call, Trait::kMultiplies)) return lost * other_operand(at, input, result).largest;
  return is(at.call, Trait::kKeepsMagnitude) ? std::optional(lost) : std::nullopt;
}

bool is_significant(double lost, const TensorValues& result, InfKind kind) {
  const double share =
      kind == InfKind::kExponentialOverflow ? kSignificantOverExponential : kSignificant;
  return lost > share * std::max(1.0, result.largest_magnitude());
}

bool clamps_wrongly(const FollowedCall& at, const TensorValues& input, const TensorValues& result,
                    float magnitude) {
  const bool replaces = is(at.call, Trait::kReplacesNonFinite);
  if (!replaces && !is(at.call, Trait::kClamps)) return false;
  const auto stands_in = [&](std::string_view parameter, double extreme) {
    const double bound = replaces ? std::fabs(at.number(parameter).value_or(extreme)) : extreme;
    return bound > 0 && bound >= magnitude * kClampNearLimit;
  };
  const Summary& before = input.summary;
  const Summary& after = result.summary;
  return (before.positive_infs != 0 && after.positive_infs == 0 &&
          stands_in("posinf", after.max)) ||
         (before.negative_infs != 0 && after.negative_infs == 0 && stands_in("neginf", -after.min));
}

bool comparison_is_open(const FollowedCall& at, const TensorValues& input,
                        const TensorValues& result, float magnitude) {
  const auto is_another_inf = [&](const TensorValues* other) {
    return other != &input && other->infs() != 0;
  };
  return other_operand(at, input, result).largest > magnitude ||
         std::ranges::any_of(at.inputs_of(result), is_another_inf);
}

}  // namespace torchtap::questions
