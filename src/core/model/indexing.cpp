#include "core/model/indexing.h"

#include "base/saturating.h"
#include "base/text/strings.h"
#include "core/model/dtypes.h"

namespace torchtap::model {
namespace {

std::optional<int64_t> integer_argument(const Call& call, std::string_view name) {
  ValueReader reader(argument_named(call, name));
  if (reader.done()) return std::nullopt;
  const Value value = reader.value();
  return value.tag == Tag::kInt ? std::optional(value.integer()) : std::nullopt;
}

// `x[:, rows, mask]`: each item of the list takes one dimension, and a mask as many as it has.
std::vector<IndexUse> uses_in_list(const Call& call, Words list, Words sizes) {
  std::vector<IndexUse> uses;
  ValueReader reader(list);
  reader.value();
  for (size_t dim = 0, input = 1; !reader.done() && dim < sizes.size();) {
    const Value item = reader.value();
    const bool is_tensor = item.tag == Tag::kTensor;
    const bool mask =
        is_tensor && one_of(call.header().dtypes[item.tensor().dtype], {"bool", "uint8"});
    const auto size = static_cast<double>(sizes[dim]);
    if (is_tensor && !mask) uses.push_back({input, -size, size});
    input += is_tensor ? 1 : 0;
    dim += mask ? item.sizes().size() : 1;
  }
  return uses;
}

}  // namespace

std::vector<IndexUse> index_uses(const Call& call) {
  if (!is(call, Trait::kTakesIndices) || call.inputs.empty()) return {};
  const std::vector<CallTensor> inputs = input_tensors(call);
  const std::vector<Argument> arguments = arguments_of(call);
  const Words sizes = inputs[0].type.sizes();
  if (const auto classes = integer_argument(call, "num_classes")) {
    return *classes < 0 ? std::vector<IndexUse>()
                        : std::vector{IndexUse{0, 0, static_cast<double>(*classes)}};
  }
  if (inputs.size() < 2 || sizes.empty() || is_floating(dtype_of(call, inputs[1]))) return {};
  if (arguments[0].tensor_count == 1 && arguments[1].value().is_sequence()) {
    return uses_in_list(call, arguments[1].words, sizes);
  }
  const auto size_of = [&](size_t dim) { return static_cast<double>(sizes[dim]); };
  if (const auto ignored = integer_argument(call, "ignore_index")) {
    return {{1, 0, size_of(sizes.size() > 1 ? 1 : 0), static_cast<double>(*ignored)}};
  }
  if (const auto along = integer_argument(call, "dim")) {
    const size_t dim = static_cast<size_t>(*along) + (*along < 0 ? sizes.size() : 0);
    if (dim >= sizes.size()) return {};
    return {{1, base_name(call.op()) == "index_fill" ? -size_of(dim) : 0, size_of(dim)}};
  }
  if (inputs[0].parameter->name == "weight") return {{1, 0, size_of(0)}};
  const auto elements = static_cast<double>(saturating_product(sizes));
  return {{1, -elements, elements}};
}

}  // namespace torchtap::model
