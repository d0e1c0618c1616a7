#include "core/model/flops.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/saturating.h"
#include "base/text/strings.h"
#include "core/model/semantics.h"

namespace torchtap::model {
namespace {

uint64_t times(std::initializer_list<uint64_t> factors) {
  return saturating_product({factors.begin(), factors.size()});
}

// A dimension that is missing, symbolic or ragged counts 0, and so makes the answer 0.
class Shape {
 public:
  Shape() = default;
  explicit Shape(const Value& value) {
    if (value.tag != Tag::kTensor) return;
    for (const Word size : value.sizes()) sizes_.push_back(size > INT64_MAX ? 0 : size);
  }

  size_t rank() const { return sizes_.size(); }
  // A negative dimension counts from the end.
  uint64_t operator[](int dim) const {
    const size_t index = dim < 0 ? rank() - static_cast<size_t>(-dim) : static_cast<size_t>(dim);
    return index < rank() ? sizes_[index] : 0;
  }
  uint64_t elements_from(size_t dim) const {
    return dim < rank() ? saturating_product(Words(sizes_).subspan(dim)) : 0;
  }
  uint64_t elements() const { return elements_from(0); }
  // All but the last dimension.
  uint64_t rows() const {
    return rank() == 0 ? 0 : saturating_product(Words(sizes_).first(rank() - 1));
  }

 private:
  std::vector<Word> sizes_;
};

class Operands {
 public:
  explicit Operands(const Call& call) : call_(call), arguments_(arguments_of(call)) {}

  Shape shape(size_t index) const {
    return index < arguments_.size() ? Shape(arguments_[index].value()) : Shape();
  }
  Shape shape(std::string_view name) const { return Shape(named(name)); }
  Shape first_result() const { return Shape(value_at(call_.results->values, 0)); }

  // The argument itself, or with `item` from 1 up, that item of a list of numbers.
  Value named(std::string_view name, size_t item = 0) const {
    const auto found = std::ranges::find(arguments_, name,
                                         [](const Argument& one) { return one.parameter->name; });
    return found != arguments_.end() ? value_at(found->words, item) : Value();
  }
  bool flag(std::string_view name, size_t item = 0) const {
    const Value value = named(name, item);
    return value.tag == Tag::kBool && value.operand != 0;
  }

 private:
  static Value value_at(Words words, size_t index) {
    ValueReader reader(words);
    for (; index > 0 && !reader.done(); --index) reader.value();
    return reader.done() ? Value() : reader.value();
  }

  const Call& call_;
  std::vector<Argument> arguments_;
};

template <size_t kLeft>
uint64_t matrix_product(const Operands& call) {
  return times({2, call.shape(kLeft).elements(), call.shape(kLeft + 1)[-1]});
}

template <size_t kLeft>
uint64_t vector_product(const Operands& call) {
  return times({2, call.shape(kLeft).elements()});
}

// The weight is transposed or packed, so the result gives the width.
uint64_t weight_product(const Operands& call) {
  return times({2, call.shape(0).elements(), call.first_result()[-1]});
}

// Each weight is multiplied once for each position of the output, or of the input if transposed.
uint64_t slide(const Shape& weight, const Shape& positions) {
  return times({2, weight.elements(), positions[0], positions.elements_from(2)});
}

uint64_t convolution(const Operands& call) {
  return slide(call.shape(1), call.flag("transposed") ? call.shape(0) : call.first_result());
}

uint64_t transposed_convolution(const Operands& call) {
  return slide(call.shape(1), call.shape(0));
}

// FlopCounterMode pairs all input and output channels in the weight's gradient, groups or not.
uint64_t convolution_backward(const Operands& call) {
  const Shape gradient = call.shape(0);
  const Shape input = call.shape(1);
  const Shape weight = call.shape(2);
  const Shape& positions = call.flag("transposed") ? input : gradient;
  const uint64_t of_weight = times({2, input[1], gradient[1], weight.elements_from(2), positions[0],
                                    positions.elements_from(2)});
  return saturating_sum(call.flag("output_mask", 1) ? slide(weight, positions) : 0,
                        call.flag("output_mask", 2) ? of_weight : 0);
}

// Forward, a score costs one product over the query's width and one over the value's. Backward
// recomputes the scores, and then two gradients for each product. A mask saves nothing.
template <int kKeysDim, bool kBackward>
uint64_t attention(const Operands& call) {
  // The lengths of packed sequences are in a tensor, which a trace does not hold.
  if (kKeysDim == -3 && (call.named("cum_seq_q").tag == Tag::kTensor ||
                         call.named("cu_seqlens_q").tag == Tag::kTensor)) {
    return 0;
  }
  const Shape query = call.shape("query");
  const uint64_t width = saturating_sum(times({kBackward ? 3 : 1, query[-1]}),
                                        times({kBackward ? 2 : 1, call.shape("value")[-1]}));
  return times({2, query.rows(), call.shape("key")[kKeysDim], width});
}

uint64_t fused_attention(const Operands& call) {
  const Shape tokens = call.shape(0);
  const uint64_t weights =
      saturating_sum(call.shape("qkv_weight").elements(), call.shape("proj_weight").elements());
  return saturating_sum(times({2, tokens.rows(), weights}),
                        times({4, tokens.elements(), tokens[-2]}));
}

uint64_t fused_encoder_layer(const Operands& call) {
  const uint64_t weights =
      saturating_sum(call.shape("ffn_weight_1").elements(), call.shape("ffn_weight_2").elements());
  return saturating_sum(fused_attention(call), times({2, call.shape(0).rows(), weights}));
}

template <uint64_t kProducts>
uint64_t recurrent_layer(const Operands& call) {
  const uint64_t weights = saturating_sum(call.shape(1).elements(), call.shape(2).elements());
  return times({2, kProducts, call.shape(0).rows(), weights});
}

using Formula = uint64_t (*)(const Operands&);

// Base names, separated by spaces.
constexpr auto kFormulas = std::to_array<std::pair<Formula, std::string_view>>({
    {matrix_product<0>, "mm bmm _int_mm _scaled_mm _scaled_mm_v2"},
    {matrix_product<1>, "addmm _addmm_activation addbmm baddbmm"},
    {vector_product<0>, "dot vdot mv"},
    {vector_product<1>, "addmv"},
    // The first two are of level `op` only on backends that have a kernel for them.
    {weight_product,
     "linear mkldnn_linear _weight_int4pack_mm _weight_int4pack_mm_for_cpu _weight_int8pack_mm"},
    {convolution,
     "convolution _convolution convolution_overrideable cudnn_convolution mkldnn_convolution "
     "_slow_conv2d_forward"},
    {transposed_convolution, "cudnn_convolution_transpose"},
    {convolution_backward, "convolution_backward"},
    {attention<-2, false>,
     "_scaled_dot_product_attention_math_for_mps _scaled_dot_product_cudnn_attention "
     "_scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention "
     "_scaled_dot_product_flash_attention_for_cpu "
     "_scaled_dot_product_fused_attention_overrideable"},
    {attention<-2, true>,
     "_scaled_dot_product_cudnn_attention_backward "
     "_scaled_dot_product_efficient_attention_backward "
     "_scaled_dot_product_flash_attention_backward "
     "_scaled_dot_product_flash_attention_for_cpu_backward "
     "_scaled_dot_product_fused_attention_overrideable_backward"},
    {attention<-3, false>, "_efficient_attention_forward _flash_attention_forward"},
    {attention<-3, true>, "_efficient_attention_backward _flash_attention_backward"},
    {fused_attention, "_native_multi_head_attention"},
    {fused_encoder_layer, "_transformer_encoder_layer_fwd"},
    {recurrent_layer<1>, "mkldnn_rnn_layer"},
    {recurrent_layer<2>, "mkldnn_rnn_layer_backward"},
});

}  // namespace

uint64_t flops_of(const Call& call) {
  static const auto formulas = [] {
    std::unordered_map<std::string_view, Formula> by_name;
    for (const auto& [formula, names] : kFormulas) {
      for (const std::string_view name : split(names, ' ')) by_name[name] = formula;
    }
    return by_name;
  }();
  const auto found = formulas.find(base_name(call.op()));
  if (found == formulas.end() || is(call, Trait::kPerListItem)) return 0;
  return found->second(Operands(call));
}

}  // namespace torchtap::model
