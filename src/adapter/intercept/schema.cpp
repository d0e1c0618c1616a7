#include "adapter/intercept/schema.h"

#include <ATen/core/jit_type.h>

#include <algorithm>

namespace torchtap::adapter {
namespace {

// Whether `value` can be passed as `type`. As lenient as torch's own unboxing, unlike subtyping.
bool fits(const c10::IValue& value, const c10::Type& type) {
  switch (type.kind()) {
    case c10::TypeKind::TensorType:
      return value.isTensor();
    case c10::TypeKind::NumberType:
      return value.isScalar() || value.isUnsigned();
    case c10::TypeKind::IntType:
    case c10::TypeKind::SymIntType:
      return value.isInt() || value.isSymInt();
    case c10::TypeKind::FloatType:
    case c10::TypeKind::SymFloatType:
      return value.isDouble() || value.isSymFloat();
    case c10::TypeKind::BoolType:
    case c10::TypeKind::SymBoolType:
      return value.isBool() || value.isSymBool();
    case c10::TypeKind::StringType:
      return value.isString();
    case c10::TypeKind::OptionalType:
      return value.isNone() || fits(value, *type.containedType(0));
    case c10::TypeKind::ListType:
      return value.isList() && std::ranges::all_of(value.toListRef(), [&](const c10::IValue& item) {
               return fits(item, *type.containedType(0));
             });
    default:
      return true;
  }
}

}  // namespace

std::optional<size_t> aliased_argument(const c10::FunctionSchema& schema, size_t result) {
  const c10::AliasInfo* alias = schema.returns()[result].alias_info();
  if (alias == nullptr) return std::nullopt;
  // `split` returns `Tensor(a)[]`, where it is the elements that alias.
  if (alias->beforeSets().empty() && !alias->containedTypes().empty()) {
    alias = &alias->containedTypes().front();
  }
  for (size_t index = 0; index < schema.arguments().size(); ++index) {
    const c10::AliasInfo* other = schema.arguments()[index].alias_info();
    if (other != nullptr && other->beforeSets() == alias->beforeSets()) return index;
  }
  return std::nullopt;
}

void complete_arguments(const c10::FunctionSchema& schema, Values& arguments) {
  const std::vector<c10::Argument>& formals = schema.arguments();
  TORCH_CHECK_TYPE(arguments.size() <= formals.size(), schema.operator_name(), " takes ",
                   formals.size(), " arguments, not ", arguments.size(), "; the schema is ",
                   schema);
  for (size_t index = 0; index < formals.size(); ++index) {
    const c10::Argument& formal = formals[index];
    if (index < arguments.size()) {
      TORCH_CHECK_TYPE(fits(arguments[index], *formal.type()), schema.operator_name(),
                       ": the argument '", formal.name(), "' must be ", formal.type()->str(),
                       ", not ", arguments[index].tagKind(), "; the schema is ", schema);
      continue;
    }
    const std::optional<c10::IValue>& fallback = formal.default_value();
    TORCH_CHECK_TYPE(fallback.has_value(), schema.operator_name(), ": the argument '",
                     formal.name(), "' is missing; the schema is ", schema);
    arguments.push_back(*fallback);
  }
}

void check_results(const c10::FunctionSchema& schema, std::span<const c10::IValue> results) {
  const std::vector<c10::Argument>& returns = schema.returns();
  TORCH_CHECK(results.size() == returns.size(), schema.operator_name(), ": the handler gave ",
              results.size(), " results, not ", returns.size(), "; the schema is ", schema);
  for (size_t index = 0; index < returns.size(); ++index) {
    TORCH_CHECK(fits(results[index], *returns[index].type()), schema.operator_name(),
                ": the handler's result ", index, " must be ", returns[index].type()->str(),
                ", not ", results[index].tagKind(), "; the schema is ", schema);
  }
}

}  // namespace torchtap::adapter
