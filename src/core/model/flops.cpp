#include "core/model/flops.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/saturating.h"
#include "core/model/semantics.h"
#include "core/reader/value_reader.h"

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
  explicit Operands(const Call& call)
      : call_(call),
        arguments_(split(call.arguments->values)),
        results_(split(call.results->values)) {}

  Shape shape(size_t position) const { return Shape(at(arguments_, position)); }
  Shape result(size_t position) const { return Shape(at(results_, position)); }
  Value named(std::string_view name) const { return at(arguments_, position_of(name)); }
  Shape shape(std::string_view name) const { return Shape(named(name)); }
  bool flag(std::string_view name) const {
    const Value value = named(name);
    return value.tag == Tag::kBool && value.operand != 0;
  }
  // Item `index` of a list of booleans.
  bool flag(std::string_view name, size_t index) const {
    const size_t position = position_of(name);
    if (position >= arguments_.size()) return false;
    ValueReader reader(arguments_[position]);
    reader.value();
    const Value item = at(split(reader.rest()), index);
    return item.tag == Tag::kBool && item.operand != 0;
  }

 private:
  size_t position_of(std::string_view name) const {
    const auto& parameters = call_.op().parameters;
    return static_cast<size_t>(std::ranges::find(parameters, name, &Parameter::name) -
                               parameters.begin());
  }
  static std::vector<Words> split(Words words) {
    std::vector<Words> values;
    size_t tensors = 0;
    for (ValueReader reader(words); !reader.done();) values.push_back(reader.skip(tensors));
    return values;
  }
  static Value at(const std::vector<Words>& values, size_t position) {
    return position < values.size() ? ValueReader(values[position]).value() : Value();
  }

  const Call& call_;
  std::vector<Words> arguments_;
  std::vector<Words> results_;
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
  return times({2, call.shape(0).elements(), call.result(0)[-1]});
}

// Each weight is multiplied once for each position of the output, or of the input if transposed.
uint64_t slide(const Shape& weight, const Shape& positions) {
  return times({2, weight.elements(), positions[0], positions.elements_from(2)});
}

uint64_t convolution(const Operands& call) {
  return slide(call.shape(1), call.flag("transposed") ? call.shape(0) : call.result(0));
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
  return saturating_sum(call.flag("output_mask", 0) ? slide(weight, positions) : 0,
                        call.flag("output_mask", 1) ? of_weight : 0);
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

const std::unordered_map<std::string_view, Formula>& formulas() {
  static const std::unordered_map<std::string_view, Formula> table{
      {"mm", matrix_product<0>},
      {"bmm", matrix_product<0>},
      {"_int_mm", matrix_product<0>},
      {"_scaled_mm", matrix_product<0>},
      {"_scaled_mm_v2", matrix_product<0>},
      {"addmm", matrix_product<1>},
      {"_addmm_activation", matrix_product<1>},
      {"addbmm", matrix_product<1>},
      {"baddbmm", matrix_product<1>},
      {"dot", vector_product<0>},
      {"vdot", vector_product<0>},
      {"mv", vector_product<0>},
      {"addmv", vector_product<1>},
      // These two are of level `op` only on backends that have a kernel for them.
      {"linear", weight_product},
      {"mkldnn_linear", weight_product},
      {"_weight_int4pack_mm", weight_product},
      {"_weight_int4pack_mm_for_cpu", weight_product},
      {"_weight_int8pack_mm", weight_product},
      {"convolution", convolution},
      {"_convolution", convolution},
      {"convolution_overrideable", convolution},
      {"cudnn_convolution", convolution},
      {"mkldnn_convolution", convolution},
      {"_slow_conv2d_forward", convolution},
      {"cudnn_convolution_transpose", transposed_convolution},
      {"convolution_backward", convolution_backward},
      {"_scaled_dot_product_attention_math_for_mps", attention<-2, false>},
      {"_scaled_dot_product_cudnn_attention", attention<-2, false>},
      {"_scaled_dot_product_cudnn_attention_backward", attention<-2, true>},
      {"_scaled_dot_product_efficient_attention", attention<-2, false>},
      {"_scaled_dot_product_efficient_attention_backward", attention<-2, true>},
      {"_scaled_dot_product_flash_attention", attention<-2, false>},
      {"_scaled_dot_product_flash_attention_backward", attention<-2, true>},
      {"_scaled_dot_product_flash_attention_for_cpu", attention<-2, false>},
      {"_scaled_dot_product_flash_attention_for_cpu_backward", attention<-2, true>},
      {"_scaled_dot_product_fused_attention_overrideable", attention<-2, false>},
      {"_scaled_dot_product_fused_attention_overrideable_backward", attention<-2, true>},
      {"_efficient_attention_forward", attention<-3, false>},
      {"_efficient_attention_backward", attention<-3, true>},
      {"_flash_attention_forward", attention<-3, false>},
      {"_flash_attention_backward", attention<-3, true>},
      {"_native_multi_head_attention", fused_attention},
      {"_transformer_encoder_layer_fwd", fused_encoder_layer},
      {"mkldnn_rnn_layer", recurrent_layer<1>},
      {"mkldnn_rnn_layer_backward", recurrent_layer<2>},
  };
  return table;
}

}  // namespace

uint64_t flops_of(const Call& call) {
  if (is(call, Trait::kPerListItem)) return 0;
  const auto formula = formulas().find(base_name(call.op()));
  return formula == formulas().end() ? 0 : formula->second(Operands(call));
}

}  // namespace torchtap::model
