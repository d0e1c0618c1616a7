#include "adapter/record/operator_table.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <utility>

#include "format/format.h"
#include "format/values.h"

namespace torchtap::adapter {
namespace {

c10::OperatorHandle find_handle(const c10::FunctionSchema& schema) {
  const auto handle = c10::Dispatcher::singleton().findOp(schema.operator_name());
  if (!handle) throw std::runtime_error("the dispatcher does not know " + schema.name());
  return *handle;
}

uint64_t flags_of(const c10::Argument& argument) {
  uint64_t flags = argument.kwarg_only() ? kParameterKeywordOnly : 0;
  if (const auto& value = argument.default_value(); value && !value->isTensor()) {
    flags |= kParameterHasDefault;
  }
  if (is_written(argument)) flags |= kParameterMutated;
  if (is_viewed(argument)) flags |= kParameterAliased;
  return flags;
}

bool works_in_place(const c10::FunctionSchema& schema) {
  if (schema.returns().size() != 1 || schema.arguments().empty()) return false;
  const c10::Argument& self = schema.arguments()[0];
  const c10::Argument& result = schema.returns()[0];
  return self.type()->kind() == c10::TypeKind::TensorType && !self.is_out() && is_written(self) &&
         is_written(result) && *self.alias_info() == *result.alias_info();
}

}  // namespace

Word new_operator_number() {
  static constinit std::atomic<Word> next = 0;
  return next++;
}

OperatorInfo::OperatorInfo(const c10::OperatorHandle& handle, const c10::FunctionSchema& schema)
    : number(new_operator_number()),
      name(Text::intern(schema.name())),
      parameter_count(static_cast<uint32_t>(schema.arguments().size())),
      result_count(static_cast<uint32_t>(schema.returns().size())),
      is_aten(schema.name().starts_with("aten::")),
      routes(entry_of(handle)),
      traits(handle, schema) {
  if (!is_built_in(handle)) removable = std::make_unique<c10::FunctionSchema>(schema);
  ValueEncoder encoder;
  WordBuffer& note = encoder.words();
  note.push(number);
  put_text(note, schema.name());
  put_text(note, schema.overload_name());
  note.push(schema.arguments().size());
  parameters.reserve(schema.arguments().size());
  for (const c10::Argument& argument : schema.arguments()) {
    const uint64_t flags = flags_of(argument);
    parameters.push_back(meaning_of(argument));
    mutates |= (flags & kParameterMutated) != 0;
    is_view |= (flags & kParameterAliased) != 0;
    put_text(note, argument.name());
    note.push(flags);
    if (const auto& value = argument.default_value();
        value && (flags & kParameterHasDefault) != 0) {
      encoder.put(*value, parameters.back());
    }
  }
  for (const c10::Argument& result : schema.returns()) results.push_back(meaning_of(result));
  const auto is_enum = [](IntMeaning meaning) { return meaning != IntMeaning::kNumber; };
  has_enums = std::ranges::any_of(parameters, is_enum) || std::ranges::any_of(results, is_enum);
  is_collective = traits.has(kOperatorCollective);
  returns_self = !removable && works_in_place(schema);
  note.push(traits.flags);
  definition.assign(note.words().begin(), note.words().end());
}

[[gnu::noinline]] OperatorInfo& OperatorTable::check(const c10::FunctionSchema& schema) {
  const auto found = operators_.find(&schema);
  if (found != operators_.end()) {
    // Schemas compare equal even if one has an int where the other has a dtype or layout.
    const OperatorInfo& known = *found->second;
    if (*known.removable == schema &&
        std::ranges::equal(known.parameters, schema.arguments(), {}, {}, meaning_of) &&
        std::ranges::equal(known.results, schema.returns(), {}, {}, meaning_of)) {
      return *found->second;
    }
    retired_.push_back(std::move(found->second));
    operators_.erase(found);
  }
  auto added = std::make_unique<OperatorInfo>(find_handle(schema), schema);
  return *operators_.emplace(&schema, std::move(added)).first->second;
}

}  // namespace torchtap::adapter
