// Categories are assigned in three passes:
//   1. by schema and tags, and by the names in kFamilies;
//   2. by a categorised overload of the same name, or else by the names in kRemainder;
//   3. in-place and out variants take the category of their functional variant.
// Names are matched by whole words, never by substrings, so `convert` does not count as `conv`.
#include "core/catalog/category.h"

#include <array>
#include <cctype>
#include <unordered_map>

namespace torchtap::catalog {
namespace {

struct Vocabulary {
  std::string_view category;
  std::string_view words;  // Matches any one word of the name or the namespace.
  std::string_view names;  // Matches the whole name.
};

// These take precedence over most tags. Otherwise a quantized `add` would be `pointwise`, and
// attention would be `random` because of its dropout.
constexpr std::array kFamilies{
    Vocabulary{"communication", "c10d symm dtensor", ""},
    Vocabulary{"optimizer", "adam adamw adagrad sgd amp", ""},
    Vocabulary{"foreach", "foreach", ""},
    Vocabulary{"quantization",
               "quantized quantize quantization dequantize quant qparams qscheme q fbgemm fq "
               "int4pack int8pack qconv qlinear qadd",
               "int_repr saturate_weight_to_fp16 wrapped_linear_prepack"},
    Vocabulary{"sparse", "sparse coo csr cslt coalesce coalesced spdiags spsolve",
               "smm hspmm sspaddmm to_dense nnz"},
    Vocabulary{"nested", "nested jagged", "to_padded_tensor"},
    Vocabulary{"attention", "attention sdp transformer qkv", ""},
    Vocabulary{"recurrent", "lstm gru rnn", ""},
    Vocabulary{"convolution", "conv convolution", ""},
    Vocabulary{"pooling", "pool unpool", ""},
    Vocabulary{"loss", "loss entropy", "kl_div"},
    Vocabulary{"fft", "fft cufft stft istft", ""},
};

// For operators whose tags and schema give no category, such as the aliases of tagged operators.
constexpr std::array kRemainder{
    Vocabulary{"normalization", "softmax", "renorm"},
    Vocabulary{"matmul", "mm bmm addmm addbmm baddbmm matmul linear bilinear trilinear",
               "mv addmv addr dot vdot inner outer ger einsum tensordot kron linalg_vecdot "
               "linalg_multi_dot compute_linear_combination"},
    Vocabulary{"linalg", "linalg cholesky lu matrix",
               "vander det logdet slogdet inverse pinverse svd qr geqrf orgqr ormqr "
               "triangular_solve cross"},
    Vocabulary{"indexing", "index gather scatter embedding masked nonzero take put",
               "argwhere one_hot where fill_diagonal"},
    Vocabulary{"sorting", "sort unique", "unique2 argsort msort topk searchsorted bucketize isin"},
    Vocabulary{"scan", "cumsum cumprod cummax cummin cummaxmin logcumsumexp cumulative",
               "diff gradient"},
    Vocabulary{"reduction", "norm sum reduce reduction dist cdist pdist histogram histogramdd",
               "trace bincount histc cov corrcoef cosine_similarity trapezoid trapz count_nonzero "
               "is_all_true is_any_true"},
    Vocabulary{"rearrange",
               "cat stack pad padded shuffle unshuffle repeat atleast broadcast split chunk view "
               "reshape transpose flatten unflatten",
               "concat concatenate hstack vstack dstack flip fliplr flipud roll rot90 tile diag "
               "diag_embed diagflat block_diag tril triu im2col col2im meshgrid cartesian_prod "
               "combinations narrow_copy unbind_copy"},
    Vocabulary{"copy", "copy clone to cast fill",
               "device_put convert_element_type zero type_as chalf pin_memory lift"},
    Vocabulary{
        "pointwise",
        "bessel shift special bitwise logical relu prelu gelu glu elu celu selu silu mish sigmoid "
        "hardsigmoid hardswish hardtanh hardshrink softplus softshrink threshold",
        "absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh clip divide fix "
        "floor_divide true_divide multiply subtract rsub negative greater greater_equal less "
        "less_equal not_equal isclose isreal isfinite complex polar and or xor lshift rshift"},
};

struct Dictionary {
  std::unordered_map<std::string_view, const Vocabulary*> words;
  std::unordered_map<std::string_view, const Vocabulary*> names;

  explicit Dictionary(std::span<const Vocabulary> vocabularies) {
    for (const Vocabulary& vocabulary : vocabularies) {
      for (const auto word : split(vocabulary.words, ' ')) words.emplace(word, &vocabulary);
      for (const auto name : split(vocabulary.names, ' ')) names.emplace(name, &vocabulary);
    }
  }
};

// The words of an operator's name, without `forward`, without `backward` and what follows it, and
// without a dimension suffix: `conv2d` gives `conv`.
class NameWords {
 public:
  explicit NameWords(const Schema& schema)
      : space_(split(schema.space, '_')), stem_(schema.stem()) {
    Strings name;
    for (std::string_view word : split(stem_, '_')) {
      if (word == "backward" && !name.empty()) break;
      if (word.empty() || word == "forward") continue;
      name.emplace_back(word);
      const size_t size = word.size();
      if (size > 2 && word.back() == 'd' && std::isdigit(static_cast<uint8_t>(word[size - 2]))) {
        word.remove_suffix(2);
      }
      words_.push_back(word);
    }
    name_ = join(name, "_");
  }
  NameWords(const NameWords&) = delete;
  NameWords& operator=(const NameWords&) = delete;

  const std::string& name() const { return name_; }
  bool has(std::string_view word) const { return contains(words_, word); }

  // A match of the whole name wins over one of a word. Among words, the first vocabulary wins.
  std::string_view look_up(const Dictionary& dictionary) const {
    if (const auto name = dictionary.names.find(name_); name != dictionary.names.end()) {
      return name->second->category;
    }
    const Vocabulary* first = nullptr;
    for (const Views* words : {&words_, &space_}) {
      for (const std::string_view word : *words) {
        const auto found = dictionary.words.find(word);
        if (found != dictionary.words.end() && (first == nullptr || found->second < first)) {
          first = found->second;
        }
      }
    }
    return first != nullptr ? first->category : std::string_view();
  }

 private:
  Views space_;
  std::string stem_;
  std::string name_;
  Views words_;
};

std::string_view by_schema(const Op& op, const NameWords& words, const Dictionary& families) {
  const Schema& schema = op.schema;
  const bool writes = schema.kind != Kind::kFunctional && schema.kind != Kind::kView;
  if (!schema.returns_tensors() && !writes && !has_part(schema.space, "c10d") &&
      !schema.returns.empty() && !has_part(schema.returns[0].type, ".")) {
    return "query";
  }
  if (schema.kind == Kind::kView || op.has_tag("inplace_view")) return "view";
  if (const std::string_view family = words.look_up(families); !family.empty()) return family;
  if (op.has_tag("view_copy")) return "rearrange";
  if (op.has_tag("nondeterministic_seeded") || schema.has_argument("generator") ||
      words.has("dropout") || words.has("philox") || words.has("sobol")) {
    return "random";
  }
  if (op.has_tag("pointwise")) return "pointwise";
  if (words.has("norm") && (schema.has_argument("eps") || schema.has_argument("weight") ||
                            words.has("batch") || words.has("weight"))) {
    return "normalization";
  }
  if (op.has_tag("reduction") || schema.has_argument("keepdim")) return "reduction";
  if (words.has("upsample") || words.has("grid")) return "resampling";
  if (schema.returns_tensors() && !words.has("to") && schema.has_tensor_options()) return "factory";
  return {};
}

}  // namespace

Strings category_names() {
  Strings names{"query", "view", "random", "resampling", "factory", "other"};
  for (const Vocabulary& vocabulary : kFamilies) names.emplace_back(vocabulary.category);
  for (const Vocabulary& vocabulary : kRemainder) names.emplace_back(vocabulary.category);
  sort_unique(names);
  return names;
}

void assign_categories(std::span<Op> ops) {
  const Dictionary families(kFamilies);
  const Dictionary remainder(kRemainder);
  // torch tags only some overloads, so an untagged overload follows a tagged one of the same name.
  std::unordered_map<std::string, std::string_view> by_name;
  for (Op& op : ops) {
    const NameWords words(op.schema);
    op.category = by_schema(op, words, families);
    if (op.schema.space == "aten" && !op.category.empty() && op.category != "query") {
      by_name.emplace(words.name(), op.category);
    }
  }
  for (Op& op : ops) {
    if (op.functional != nullptr || !op.category.empty()) continue;
    const NameWords words(op.schema);
    const auto namesake = by_name.find(words.name());
    const bool has_namesake =
        namesake != by_name.end() && one_of(op.schema.space, {"aten", "prims"});
    op.category =
        has_namesake && namesake->second != "view" ? namesake->second : words.look_up(remainder);
    // A non-view operator with a view's name, such as the view's backward, moves data.
    if (op.category.empty()) op.category = has_namesake ? "rearrange" : "other";
  }
  for (Op& op : ops) {
    if (op.functional != nullptr && op.category != "view") op.category = op.functional->category;
  }
}

}  // namespace torchtap::catalog
