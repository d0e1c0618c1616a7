#include "core/questions/nan/explanation.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "base/text/strings.h"
#include "core/questions/nan/followed_call.h"
#include "core/questions/nan/suspects.h"

namespace torchtap::questions {
namespace {

// Its square overflows float32.
constexpr double kHuge = 2e19;

class Explanation {
 public:
  explicit Explanation(const Call& call) : call_(call), name_(base_name(call.op())) {
    const auto inputs = input_tensors(call);
    const auto outputs = output_tensors(call);
    const CallTensor* result_tensor = nullptr;
    for (const TensorValues& values : call.values) {
      if (values.access == Access::kRead || values.non_finite() == 0 || result_ != nullptr)
        continue;
      result_ = &values;
      const CallTensor& tensor =
          (values.access == Access::kResult ? outputs : inputs)[values.tensor];
      dtype_ = call.header().dtypes[tensor.type.tensor().dtype];
      result_tensor = &tensor;
    }
    for (const TensorValues& values : call.values) {
      if (values.access == Access::kRead && values.checked() &&
          (result_tensor == nullptr || feeds(call, inputs[values.tensor], *result_tensor))) {
        reads_.push_back(&values);
      }
    }
  }

  std::string with_mask() const {
    if (is_kernel(call_) && !is(call_, Trait::kSoftmax)) {
      return "The kernel reads the infinities of a mask. " + in_kernel();
    }
    if (!makes_nan())
      return "A masked position counts in this result, which makes the result infinite.";
    if (is(call_, Trait::kSoftmax)) {
      return "Every position of a row is masked: the whole row is -inf, so it cannot be "
             "normalised.";
    }
    if (is_one_of({"add", "sub", "rsub", "sum", "mean"}))
      return "The infinities of a mask cancel: inf - inf is NaN.";
    return "The infinity of a mask meets a zero or another infinity: 0 * inf and inf / inf are "
           "NaN.";
  }

  // The kernel's arguments are not those of its operators, so their values tell little.
  std::string in_kernel() const {
    const std::vector<const FusedOp*> suspects = suspects_in(call_);
    if (suspects.empty()) {
      const std::string what = makes_nan() ? "a NaN" : "an Inf";
      return "The kernel makes " + what + " from inputs that do not account for it." +
             (is_generated(call_) ? " Its lines are unknown, because it was compiled before "
                                    "recording began."
                                  : "");
    }
    if (suspects.size() == 1) {
      return "Of the operators that the kernel fuses, one can make a NaN or Inf from such inputs.";
    }
    return "Of the operators that the kernel fuses, " + std::to_string(suspects.size()) +
           " can make a NaN or Inf from such inputs. The values between them never reach memory; "
           "run with TORCH_COMPILE_DISABLE=1 to see which one does.";
  }

  std::string from_finite_inputs() const {
    if (is_kernel(call_)) return in_kernel();
    if (result_ == nullptr || reads_.empty()) return overflow();
    const TensorValues& first = *reads_.front();
    const TensorValues& last = *reads_.back();
    if (first.count == 0) return "The input is empty, so the call divides 0 by 0.";
    if (is_one_of({"log", "log2", "log10", "log1p", "logit", "xlogy", "lgamma", "digamma"})) {
      return makes_nan() ? "The call takes the logarithm of a negative number."
                         : "The call takes the logarithm of zero.";
    }
    if (is_one_of({"sqrt", "rsqrt"}) && makes_nan())
      return "The call takes the square root of a negative number.";
    if (is_one_of({"acos", "asin", "atanh", "erfinv"}))
      return "The input reaches or passes -1 or 1, where the function's domain ends.";
    if (is_one_of({"acosh"})) return "The input is below 1, where the function is not defined.";
    if (is_one_of({"pow"}) && makes_nan())
      return "The call raises a negative number to a fractional power.";
    if (is_one_of({"pow"}) && first.may_hold_zero() && first.largest_magnitude() < 2)
      return "The call raises zero to a negative power.";
    if (is_one_of({"div", "addcdiv", "reciprocal", "rsqrt", "remainder", "fmod", "floor_divide"}) &&
        (last.may_hold_zero() || (reads_.size() == 1 && has_zero_scalar()))) {
      std::string text =
          makes_nan() ? "The call divides zero by zero." : "The call divides by zero.";
      if (call_.phase() == Phase::kOptimizer && dtype_ == "float16") {
        text += " A small eps, such as 1e-8, rounds to 0 in float16.";
      }
      if (makes_nan() && call_.context.node_name) {
        text +=
            " In backward, the gradient is 0 wherever a later `where` or mask dropped the value, "
            "so mask the input instead of the result.";
      }
      return text;
    }
    if (is_one_of({"var", "std", "var_mean", "std_mean"}) && makes_nan()) {
      return "The variance of a single value has no degrees of freedom.";
    }
    if (is_one_of({"nll_loss_forward", "nll_loss2d_forward"}) && makes_nan())
      return "Every target is ignored, so the mean divides 0 by 0.";
    if (is_one_of({"_ctc_loss"})) return "A target is longer than its input allows.";
    if (is_one_of({"_to_copy", "copy"}))
      return "A value is too large for " + std::string(dtype_) + ".";
    if (is_one_of({"exp", "exp2", "expm1", "sinh", "cosh"}))
      return "The input is too large. " + overflow();
    if (std::ranges::any_of(
            reads_, [](const TensorValues* read) { return read->largest_magnitude() > kHuge; })) {
      return "An input is huge already, and `torchtap why` can trace where it comes from. " +
             (makes_nan() ? "An intermediate value in the kernel overflows." : overflow());
    }
    return makes_nan() ? "The kernel overflows, divides 0 by 0, or gets a value outside its domain."
                       : overflow();
  }

 private:
  bool is_one_of(std::initializer_list<std::string_view> names) const {
    return one_of(name_, names);
  }
  bool makes_nan() const { return result_ != nullptr && result_->summary.nans != 0; }
  bool has_zero_scalar() const {
    for (ValueReader reader(call_.arguments->values); !reader.done();) {
      const Value value = reader.value();
      if ((value.tag == Tag::kFloat || value.tag == Tag::kInt) && value.real() == 0) return true;
    }
    return false;
  }
  std::string overflow() const {
    return "The result overflows " + std::string(dtype_.empty() ? "its dtype" : dtype_) +
           (dtype_ == "float16" ? ", whose largest value is 65504." : ".");
  }

  const Call& call_;
  std::string_view name_;
  std::string_view dtype_;
  const TensorValues* result_ = nullptr;
  std::vector<const TensorValues*> reads_;
};

}  // namespace

std::string explain_nan(const Call& origin, NanCause cause, bool was_given_mask) {
  switch (cause) {
    case NanCause::kComputed:
      break;
    case NanCause::kConstant:
      return "The call is given a number that is not finite.";
    case NanCause::kInputData:
      return is(origin, Trait::kWrapsData)
                 ? "No operator computed the value: it is in the data that enters here."
                 : "No recorded call computed the value: it was loaded, or made before recording "
                   "began, and this call is the first to read it.";
    case NanCause::kUninitialised:
      return "The call reads memory that was allocated, as by torch.empty, and never written.";
    case NanCause::kOutsideWrite:
      return "Something outside torch's dispatcher, such as NumPy, an extension's kernel or a CUDA "
             "graph, wrote the value into a tensor before this call read it.";
    case NanCause::kCompiledRegion:
      return "The value comes out of a compiled region whose kernels are not recorded, as when a "
             "CUDA graph replays them. Run without mode=\"reduce-overhead\" or cpp_wrapper to find "
             "the kernel, or with TORCH_COMPILE_DISABLE=1 to find the operator.";
    case NanCause::kCollective:
      return "The value arrives through this collective, from a rank that is not in the trace.";
    case NanCause::kBeforeWindow:
      return "The value is older than this window of steps: this call is the first in the window "
             "to read it, and the trace cannot tell what made it. Record earlier steps too, with "
             "--steps.";
    case NanCause::kTrimmed:
      return "The value is older than the part of the run that --max-size has kept: this call is "
             "the first in that part to read it, and the trace cannot tell what made it. Record "
             "with a larger --max-size, or with --stop-on-nan.";
  }
  const Explanation explanation(origin);
  return was_given_mask ? explanation.with_mask() : explanation.from_finite_inputs();
}

}  // namespace torchtap::questions
