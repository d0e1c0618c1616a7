#include "core/questions/nan/followed_call.h"

#include "core/questions/nan/suspects.h"

namespace torchtap::questions {

FollowedCall::FollowedCall(const Call& from, uint64_t window)
    : call(from), salt(window), inputs(input_tensors(from)), outputs(output_tensors(from)) {
  if (const auto indexed = std::ranges::find_if(call.values, is_indexed_part);
      indexed != call.values.end()) {
    part = touched_memory(call, inputs, *indexed);
    part->memory.storage += salt;
    reads_part = indexed->access == Access::kRead;
  }
  for (ValueReader reader(call.arguments->values); !reader.done();) {
    const Value value = reader.value();
    if (value.tag != Tag::kFloat && value.tag != Tag::kComplex) continue;
    given_nan = given_nan || std::isnan(value.real());
    given_inf = given_inf || std::isinf(value.real());
  }
  if (!is_kernel(call)) return;
  // A kernel that fills in -inf may also overflow to +inf.
  const uint64_t flags = fused_flags(call);
  const auto has_other_infs = [&](const TensorValues& values) {
    return produces(values) &&
           ((values.summary.positive_infs != 0 && (flags & kFusedGivenPositiveInf) == 0) ||
            (values.summary.negative_infs != 0 && (flags & kFusedGivenNegativeInf) == 0));
  };
  given_inf |= (flags & kFusedGivenInf) != 0 && std::ranges::none_of(call.values, has_other_infs);
  // A kernel that could compute a NaN is not taken to have been given it.
  if ((flags & kFusedGivenNan) != 0) given_nan = suspects_in(call).size() == 1;
}

TouchedMemory FollowedCall::place_of(const TensorValues& values) const {
  if (part && is_indexed_part(values)) return *part;
  const CallTensor* tensor = &tensor_of(values);
  // A call can resize its `out=` argument. The result is then the same tensor in its new shape.
  if (values.access == Access::kWritten && tensor->position < 0) {
    const auto is_same = [&](const CallTensor& output) {
      return output.ref->id == tensor->ref->id;
    };
    if (const auto result = std::ranges::find_if(outputs, is_same); result != outputs.end()) {
      tensor = &*result;
    }
  }
  TouchedMemory place{tensor->memory(call), !values.has(TensorValues::kPartial)};
  place.memory.storage += salt;
  return place;
}

// Item 0 holds the tensors that are in no list, or all tensors unless the call goes item by item.
const std::vector<const TensorValues*>& FollowedCall::of_list_item(int64_t position) const {
  const bool apart = is(call, Trait::kPerListItem);
  if (by_position_.empty()) {
    by_position_.resize(apart ? std::max(inputs.size(), outputs.size()) + 1 : 1);
    for (const TensorValues& values : call.values) {
      if (values.summarised())
        by_position_[apart ? tensor_of(values).position + 1 : 0].push_back(&values);
    }
  }
  return by_position_[apart ? position + 1 : 0];
}

const TensorValues* FollowedCall::result_of(const TensorValues& input) const {
  const int64_t position = tensor_of(input).position;
  for (const int64_t item : {position, int64_t{0}}) {
    for (const TensorValues* values : of_list_item(item)) {
      if (produces(*values)) return values;
    }
  }
  return nullptr;
}

std::vector<const TensorValues*> FollowedCall::inputs_of(const TensorValues& result) const {
  const int64_t position = tensor_of(result).position;
  std::vector<const TensorValues*> found = of_list_item(position);
  if (is(call, Trait::kPerListItem) && position >= 0) {
    found.insert(found.end(), of_list_item(-1).begin(), of_list_item(-1).end());
  }
  std::erase_if(found, [](const TensorValues* values) { return values->access != Access::kRead; });
  return found;
}

std::optional<double> FollowedCall::number(std::string_view parameter) const {
  for (const Argument& argument : arguments_of(call)) {
    if (argument.parameter->name != parameter) continue;
    const Value value = argument.value();
    if (value.tag == Tag::kFloat) return value.real();
    if (value.tag == Tag::kInt) return static_cast<double>(value.integer());
  }
  return std::nullopt;
}

}  // namespace torchtap::questions
