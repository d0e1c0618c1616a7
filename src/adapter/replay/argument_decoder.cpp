#include "adapter/replay/argument_decoder.h"

#include <ATen/ScalarOps.h>

#include "adapter/compat/torch_internals.h"
#include "adapter/device/tensor_memory.h"
#include "format/geometry.h"
#include "format/value_reader.h"

namespace torchtap::adapter {
namespace {

class ArgumentDecoder {
 public:
  explicit ArgumentDecoder(const ExecutorValues& values)
      : reader_({values.words, values.word_count}), tensors_(values.tensors, values.tensor_count) {}

  bool done() const { return reader_.done() && tensors_.empty(); }

  c10::IValue argument(const c10::Argument& parameter) {
    c10::IValue value = decode(reader_.value(), *parameter.type(), kind_of(parameter));
    // A replay reads each result at once.
    return parameter.name() == "non_blocking" && value.isBool() ? c10::IValue(false) : value;
  }

 private:
  // The dispatcher's types show an enum as an int. `real_kind` tells which it is.
  c10::IValue decode(const Value& value, const c10::Type& type, c10::TypeKind real_kind) {
    using c10::TypeKind;
    switch (type.kind()) {
      case TypeKind::OptionalType:
        if (value.tag == Tag::kNone) return {};
        // The executor has set the state of the default generator.
        if (value.tag == Tag::kOpaque && real_kind == TypeKind::GeneratorType) return {};
        return decode(value, *type.containedType(0), real_kind);
      case TypeKind::ListType:
        return list(value, type.containedType(0));
      case TypeKind::TensorType:
        if (value.tag == Tag::kUndefined) return at::Tensor();
        return value.tag == Tag::kTensor ? tensor(value) : wrapped_number(value);
      case TypeKind::NumberType:
        return number(value);
      case TypeKind::IntType:
      case TypeKind::SymIntType:
        return integer(value, real_kind);
      case TypeKind::FloatType:
        return require(value, Tag::kFloat).real();
      case TypeKind::BoolType:
        return require(value, Tag::kBool).operand != 0;
      case TypeKind::StringType:
        return std::string(require(value, Tag::kString).text());
      case TypeKind::DeviceObjType: {
        const DeviceCode code = DeviceCode::unpack(require(value, Tag::kDevice).operand);
        TORCH_CHECK(code.type < c10::COMPILE_TIME_MAX_DEVICE_TYPES && code.index >= -1,
                    "a device is unknown");
        return c10::Device(static_cast<c10::DeviceType>(code.type), code.index);
      }
      default:
        TORCH_CHECK(false, "a trace cannot hold an argument of type ", type.str());
    }
  }

  static Value require(const Value& value, Tag tag) {
    TORCH_CHECK(value.tag == tag, "an argument does not have the type that the schema gives");
    return value;
  }

  static int64_t integer(const Value& value, c10::TypeKind real_kind) {
    const auto enumerator = [&](Tag tag, auto count) {
      TORCH_CHECK(require(value, tag).operand < static_cast<uint64_t>(count),
                  "a dtype, layout or memory format is unknown");
      return static_cast<int64_t>(value.operand);
    };
    switch (real_kind) {
      case c10::TypeKind::ScalarTypeType:
        return enumerator(Tag::kDtype, c10::ScalarType::Undefined);
      case c10::TypeKind::LayoutType:
        return enumerator(Tag::kLayout, kLayoutNames.size());
      case c10::TypeKind::MemoryFormatType:
        return enumerator(Tag::kMemoryFormat, kMemoryFormatNames.size());
      default:
        return require(value, Tag::kInt).integer();
    }
  }

  static c10::Scalar number(const Value& value) {
    switch (value.tag) {
      case Tag::kBool:
        return value.operand != 0;
      case Tag::kUnsigned:
        return value.body[0];
      case Tag::kFloat:
        return value.real();
      case Tag::kComplex:
        return c10::complex<double>(value.real(), value.imaginary());
      default:
        return require(value, Tag::kInt).integer();
    }
  }

  // The 2 of `x * 2`, which takes no part in choosing the result's dtype.
  static at::Tensor wrapped_number(const Value& value) {
    at::Tensor tensor = c10::scalar_to_tensor(number(value));
    tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
    return tensor;
  }

  c10::IValue list(const Value& value, const c10::TypePtr& item) {
    const bool symbolic = item->kind() == c10::TypeKind::SymIntType;
    c10::impl::GenericList items(symbolic ? c10::IntType::get() : item);
    for (uint64_t count = require(value, Tag::kList).operand; count > 0; --count) {
      items.push_back(decode(reader_.value(), *item, item->kind()));
    }
    return items;
  }

  at::Tensor tensor(const Value& value) {
    TORCH_CHECK(!tensors_.empty(), "a tensor has no storage");
    const auto [storage, offset] = tensors_.front();
    tensors_ = tensors_.subspan(1);
    const TensorType type = value.tensor();
    const auto dtype = static_cast<c10::ScalarType>(type.dtype);
    TORCH_CHECK(type.is_plain() && dtype < c10::ScalarType::Undefined && !c10::isQIntType(dtype),
                "a tensor is not a plain one");
    const Geometry geometry = geometry_of(value, c10::elementSize(dtype), offset);
    const auto footprint = geometry.footprint();
    TORCH_CHECK(footprint && (footprint->empty() || footprint->end <= storage_in(storage).nbytes()),
                "a tensor lies outside its storage");

    at::Tensor tensor = tensor_on(storage_in(storage), dtype);
    c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    impl.set_sizes_and_strides(c10::IntArrayRef(geometry.sizes.data(), type.rank),
                               c10::IntArrayRef(geometry.strides.data(), type.rank), offset);
    impl._set_conj((type.flags & TensorType::kConjugate) != 0);
    impl._set_neg((type.flags & TensorType::kNegative) != 0);
    // Some kernels choose their path by it.
    if ((type.flags & TensorType::kRequiresGrad) != 0) impl.set_requires_grad(true);
    return tensor;
  }

  ValueReader reader_;
  std::span<const ExecutorTensor> tensors_;
};

}  // namespace

torch::jit::Stack decode_arguments(const c10::FunctionSchema& schema,
                                   const ExecutorValues& values) {
  ArgumentDecoder decoder(values);
  torch::jit::Stack stack;
  stack.reserve(schema.arguments().size());
  for (const c10::Argument& parameter : schema.arguments()) {
    stack.push_back(decoder.argument(parameter));
  }
  TORCH_CHECK(decoder.done(), "it has more arguments than the schema");
  return stack;
}

}  // namespace torchtap::adapter
