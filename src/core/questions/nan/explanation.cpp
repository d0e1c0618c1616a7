#include "core/questions/nan/explanation.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "core/reader/call_tensors.h"

namespace torchtap::questions {
namespace {

// Its square overflows float32.
constexpr double kHuge = 2e19;

class Explanation {
 public:
  explicit Explanation(const Call& call) : call_(call), name_(call.op().name) {
    name_.remove_prefix(std::min(name_.size(), name_.find("::") + 2));
    if (name_.starts_with("_foreach_")) name_.remove_prefix(std::string_view("_foreach_").size());
    if (name_.ends_with('_')) name_.remove_suffix(1);
    const auto inputs = input_tensors(call);
    const auto outputs = output_tensors(call);
    for (const TensorValues& values : call.values) {
      if (values.access == Access::kRead || values.non_finite() == 0 || result_ != nullptr)
        continue;
      result_ = &values;
      const CallTensor& tensor =
          (values.access == Access::kResult ? outputs : inputs)[values.tensor];
      dtype_ = call.header().dtypes[tensor.type.tensor().dtype];
      position_ = tensor.position;
    }
    for (const TensorValues& values : call.values) {
      const CallTensor* tensor = values.access == Access::kRead ? &inputs[values.tensor] : nullptr;
      if (tensor != nullptr && values.checked() &&
          (position_ < 0 || tensor->position < 0 || tensor->position == position_)) {
        reads_.push_back(&values);
      }
    }
  }

  std::string of_masked() const {
    if (!makes_nan())
      return "a position that the mask excludes counts in this result, which makes it infinite";
    if (name_.find("softmax") != std::string_view::npos ||
        name_.find("attention") != std::string_view::npos) {
      return "a whole row is -inf, so there is nothing to normalise: every position of it is "
             "masked";
    }
    if (is({"add", "sub", "rsub", "sum", "mean"}))
      return "infinities of a mask cancel: inf - inf is NaN";
    return "the infinity of a mask meets a zero or another infinity: 0 * inf and inf / inf are NaN";
  }

  std::string of_finite() const {
    if (result_ == nullptr || reads_.empty()) return overflow();
    const TensorValues& first = *reads_.front();
    const TensorValues& last = *reads_.back();
    if (first.count == 0) return "its input is empty, so it divides 0 by 0";
    if (is({"log", "log2", "log10", "log1p", "logit", "xlogy", "lgamma", "digamma"})) {
      return makes_nan() ? "it takes the logarithm of a negative number"
                         : "it takes the logarithm of zero";
    }
    if (is({"sqrt", "rsqrt"}) && makes_nan())
      return "it takes the square root of a negative number";
    if (is({"acos", "asin", "atanh", "erfinv"}))
      return "its input reaches or passes -1 or 1, where the function ends";
    if (is({"acosh"})) return "its input is below 1, where the function is not defined";
    if (is({"pow"}) && makes_nan()) return "it raises a negative number to a fractional power";
    if (is({"pow"}) && may_be_zero(first) && bound(first) < 2)
      return "it raises zero to a negative power";
    if (is({"div", "addcdiv", "reciprocal", "rsqrt", "remainder", "fmod", "floor_divide"}) &&
        (may_be_zero(last) || (reads_.size() == 1 && has_zero_scalar()))) {
      std::string text = makes_nan() ? "it divides zero by zero" : "it divides by zero";
      if (call_.phase() == Phase::kOptimizer && dtype_ == "float16") {
        text += ": a small eps, such as 1e-8, rounds to 0 in float16";
      }
      return text;
    }
    if (is({"var", "std", "var_mean", "std_mean"}) && makes_nan()) {
      return "the variance of a single value has no degrees of freedom";
    }
    if (name_.starts_with("nll_loss") && makes_nan())
      return "every target is ignored, so the mean divides 0 by 0";
    if (is({"_ctc_loss"})) return "a target is longer than its input allows";
    if (is({"_to_copy", "copy"})) return "a value is too large for " + std::string(dtype_);
    if (is({"exp", "exp2", "expm1", "sinh", "cosh"}))
      return "its input is too large: " + overflow();
    if (std::ranges::any_of(reads_,
                            [](const TensorValues* read) { return bound(*read) > kHuge; })) {
      return "an input is huge already, which `torchtap why` can trace, and " +
             (makes_nan() ? "a step inside it overflows" : overflow());
    }
    return makes_nan() ? "a step inside it overflows, divides 0 by 0 or leaves its domain"
                       : overflow();
  }

 private:
  bool is(std::initializer_list<std::string_view> names) const {
    return std::ranges::find(names, name_) != names.end();
  }
  bool makes_nan() const { return result_ != nullptr && result_->summary.nans != 0; }
  static bool may_be_zero(const TensorValues& values) {
    return values.summary.min <= 0 && values.summary.max >= 0;
  }
  static double bound(const TensorValues& values) {
    return std::max(-values.summary.min, values.summary.max);
  }
  bool has_zero_scalar() const {
    for (ValueReader reader(call_.arguments->values); !reader.done();) {
      const Value value = reader.value();
      if ((value.tag == Tag::kFloat || value.tag == Tag::kInt) && value.real() == 0) return true;
    }
    return false;
  }
  std::string overflow() const {
    return "the result overflows " + std::string(dtype_.empty() ? "its dtype" : dtype_) +
           (dtype_ == "float16" ? ", whose largest value is 65504" : "");
  }

  const Call& call_;
  std::string_view name_;
  std::string_view dtype_;
  const TensorValues* result_ = nullptr;
  int64_t position_ = -1;
  std::vector<const TensorValues*> reads_;
};

}  // namespace

std::string explain_nan(const Call& origin, NanCause cause, bool was_handed_mask) {
  switch (cause) {
    case NanCause::kComputed:
      break;
    case NanCause::kConstant:
      return "it is handed a number that is not finite";
    case NanCause::kInputData:
      return "no operator computed it: it is in the data that enters here";
    case NanCause::kUninitialised:
      return "it reads memory that was allocated, as by torch.empty, and never written";
    case NanCause::kOutsideWrite:
      return "something outside torch, such as NumPy or an extension, wrote it into a tensor "
             "before this call read it";
    case NanCause::kCompiledRegion:
      return "it comes out of a compiled region, whose kernels cannot be seen; run with "
             "TORCH_COMPILE_DISABLE=1 to find the operator";
    case NanCause::kCollective:
      return "it arrives through this collective, from a rank that the trace does not hold";
  }
  const Explanation explanation(origin);
  return was_handed_mask ? explanation.of_masked() : explanation.of_finite();
}

}  // namespace torchtap::questions
