#include "core/questions/check/checked_call.h"

#include <array>

#include "base/op_match.h"
#include "base/saturating.h"
#include "core/output/text.h"
#include "core/reader/tensor_text.h"

namespace torchtap::questions::check {
namespace {

void fill_operands(const Call& call, const std::vector<CallTensor>& tensors,
                   const std::vector<const TensorName*>& names, std::vector<Operand>& operands) {
  operands.clear();
  for (const CallTensor& tensor : tensors) {
    const TensorName* name = operands.size() < names.size() ? names[operands.size()] : nullptr;
    operands.push_back({tensor, storage_key(call, *tensor.ref), dtype_of(call, tensor), name});
  }
}

bool reads_elements(const Call& call, const Operand& input) {
  if (is(call, Trait::kKeepsValues) || is(call, Trait::kWrapsData)) return false;
  const bool first = input.parameter == call.op().parameters.data();
  if (!input.written) return !(first && is(call, Trait::kTakesTypeOnly));
  if (call.op().has(kOperatorKernel)) return input.before != nullptr;
  return (input.parameter->flags & kParameterKeywordOnly) == 0 &&
         !(first && is(call, Trait::kOverwrites));
}

}  // namespace

uint64_t Operand::elements() const { return saturating_product(sizes()); }

void CheckedCall::assign(const Call& call) {
  call_ = &call;
  fill_operands(call, input_tensors(call), call.input_names, inputs_);
  fill_operands(call, output_tensors(call), call.output_names, outputs_);
  for (const TensorValues& values : call.values) {
    if (!values.checked() || values.has(TensorValues::kUninitialised)) continue;
    Operand& tensor = (values.access == Access::kResult ? outputs_ : inputs_)[values.tensor];
    (values.access == Access::kRead ? tensor.before : tensor.after) = &values;
  }
  for (Operand& input : inputs_) input.read = reads_elements(call, input);
  find_results();
  index_by_item();

  if (const Origin& origin = call.origin();
      std::exchange(origin_, origin.serial) != origin.serial) {
    innermost_line_ = origin.line_hash();
    line_ = mix(innermost_line_ + origin.user.line, hash_text(origin.user.file.value_or("")));
  }
}

void CheckedCall::find_results() {
  // Only a collective writes and returns more tensors than this, and it returns those it writes.
  constexpr size_t kMaxReturnedWrites = 16;
  results_.clear();
  if (is(Trait::kKeepsValues) || is(Trait::kReadsOut) || !call_->finished()) return;
  for (Operand& input : inputs_) {
    if (input.written) results_.push_back(&input);
  }
  const size_t writes = results_.size();
  if (writes != 0 && outputs_.size() > kMaxReturnedWrites) return;
  for (Operand& output : outputs_) {
    const auto written = std::ranges::find_if(
        std::span(results_).first(writes),
        [&](const Operand* result) { return result->ref->id == output.ref->id; });
    if (written == std::span(results_).first(writes).end()) {
      results_.push_back(&output);
      continue;
    }
    output.after = (*written)->after;
    // A call can resize its `out=` argument.
    if (!(*written)->read) {
      inputs_[static_cast<size_t>(*written - inputs_.data())].type = output.type;
    }
  }
}

void CheckedCall::index_by_item() {
  by_item_.clear();
  if (!is(Trait::kPerListItem)) return;
  by_item_.resize(1);
  for (const Operand& input : inputs_) {
    const auto item = static_cast<size_t>(input.position + 1);
    if (item >= by_item_.size()) by_item_.resize(item + 1);
    if (input.read) by_item_[item].push_back(&input);
  }
}

const Operand* CheckedCall::tensor(std::string_view parameter) const {
  for (const Operand& input : inputs_) {
    if (input.is_passed_as(parameter)) return &input;
  }
  return nullptr;
}

const Operand* CheckedCall::source(const Operand& result, std::string_view parameter) const {
  const Operand* found = nullptr;
  for_each_source(result, [&](const Operand& input) {
    if (input.is_passed_as(parameter)) found = &input;
  });
  return found;
}

std::optional<double> CheckedCall::number(std::string_view parameter, int64_t item) const {
  ValueReader reader(argument_named(*call_, parameter));
  if (reader.done()) return std::nullopt;
  Value value = reader.value();
  for (int64_t skipped = value.is_sequence() ? -1 : item; skipped < item; ++skipped) {
    if (reader.done()) return std::nullopt;
    value = reader.value();
  }
  if (value.tag == Tag::kFloat) return value.real();
  if (value.tag == Tag::kInt) return static_cast<double>(value.integer());
  if (value.tag == Tag::kBool) return static_cast<double>(value.operand);
  return std::nullopt;
}

uint64_t CheckedCall::site() const {
  return hash_words(std::array<Word, 3>{line_, hash_text(call_->op().name),
                                        hash_text(call_->origin().module.value_or(""))});
}

std::string op_text(const Call& call) { return dotted(shown_name(call.op().name)); }

std::string type_text(const Call& call, const Operand& tensor) {
  std::string text;
  append_tensor_type(text, tensor.type, call.header());
  return text;
}

}  // namespace torchtap::questions::check
