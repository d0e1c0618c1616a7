#include "adapter/record/value_encoder.h"

#include <ATen/core/class_type.h>

#include <string>

#include "adapter/compat/torch_internals.h"
#include "format/context.h"
#include "format/format.h"
#include "format/values.h"

namespace torchtap::adapter {
namespace {

// Lists and strings are cut at this size, so that the values after them still fit in the signature.
constexpr size_t kSignatureRoom = kMaxSignatureWords / 4;
constexpr std::string_view kTooLarge = "too large to record";

constexpr Tag tag_of(IntMeaning meaning) {
  return meaning == IntMeaning::kDtype    ? Tag::kDtype
         : meaning == IntMeaning::kLayout ? Tag::kLayout
                                          : Tag::kMemoryFormat;
}

void put_names(WordBuffer& out, const auto& names) {
  out.push(value_head(Tag::kList, names.size()));
  for (const auto& [code, name] : names) put_text(out, name);
}

}  // namespace

IntMeaning meaning_of(const c10::Argument& argument) {
  switch (kind_of(argument)) {
    case c10::TypeKind::ScalarTypeType:
      return IntMeaning::kDtype;
    case c10::TypeKind::LayoutType:
      return IntMeaning::kLayout;
    case c10::TypeKind::MemoryFormatType:
      return IntMeaning::kMemoryFormat;
    default:
      return IntMeaning::kNumber;
  }
}

void ValueEncoder::put(const c10::IValue& value, IntMeaning meaning, size_t depth) {
  if (value.isTensor()) [[likely]] {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return put_word(value_head(Tag::kUndefined));
    tensor.unsafeGetTensorImpl()->is_wrapped_number() ? put_wrapped(tensor) : put_defined(tensor);
  } else if (value.isInt()) {
    if (meaning == IntMeaning::kNumber) return put_scalar(Tag::kInt, value.toInt());
    put_word(value_head(tag_of(meaning), value.toInt()));
  } else if (value.isNone()) {
    put_word(value_head(Tag::kNone));
  } else if (value.isDouble()) {
    put_scalar(Tag::kFloat, std::bit_cast<Word>(value.toDouble()));
  } else if (value.isBool()) {
    put_word(value_head(Tag::kBool, value.toBool() ? 1 : 0));
  } else if (value.isList()) {
    put_items(true, value.toListRef(), depth);
  } else {
    const size_t start = words_.size();
    put_rare(value, depth);
    hash_from(start);
  }
}

// One copy of this code serves arguments, results and lists, and so is mostly in the CPU's cache.
[[gnu::noinline, gnu::flatten]] void ValueEncoder::put_defined(const at::Tensor& tensor) {
  tensors_.push_back(put_tensor(words_, tensor, totals_));
}

[[gnu::noinline]] void ValueEncoder::put_wrapped(const at::Tensor& tensor) {
  const size_t start = words_.size();
  if (!put_wrapped_number(words_, *tensor.unsafeGetTensorImpl())) return put_defined(tensor);
  totals_.keys = totals_.keys | tensor.key_set();
  hash_from(start);
}

void ValueEncoder::put_word(Word word) {
  words_.push(word);
  totals_.hash = mix(word, totals_.hash);
}

void ValueEncoder::put_scalar(Tag tag, Word bits) {
  format::put_scalar(words_, tag, bits);
  totals_.hash = mix(bits, mix(value_head(tag), totals_.hash));
}

[[gnu::noinline]] void ValueEncoder::hash_from(size_t start) {
  for (const Word word : words_.words().subspan(start)) totals_.hash = mix(word, totals_.hash);
}

void ValueEncoder::put_tensors(std::span<const at::Tensor* const> tensors) {
  const size_t head = words_.size();
  words_.push(0);
  size_t count = 0;
  for (; count < tensors.size() && has_room(0); ++count) put_defined(*tensors[count]);
  words_[head] = value_head(Tag::kList, count);
}

void ValueEncoder::put_kernel_argument(const KernelArgument& argument) {
  std::visit(
      [this]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, const at::Tensor*>) {
          put_defined(*value);
        } else if constexpr (std::is_same_v<T, const char*>) {
          put_text(words_, Text::of(value).view, Tag::kOpaque);
        } else if constexpr (std::is_same_v<T, std::monostate>) {
          put({}, IntMeaning::kNumber);
        } else {
          put(value, IntMeaning::kNumber);
        }
      },
      argument);
}

bool ValueEncoder::has_room(size_t words) const { return words_.size() + words <= kSignatureRoom; }

[[gnu::noinline, gnu::flatten]] void ValueEncoder::put_items(bool list,
                                                             c10::ArrayRef<c10::IValue> items,
                                                             size_t depth) {
  const size_t head = words_.size();
  if (depth >= kMaxValueDepth) [[unlikely]] {
    put_text(words_, kTooLarge, Tag::kOpaque);
    return hash_from(head);
  }
  put_word(value_head(list ? Tag::kList : Tag::kTuple, items.size()));
  size_t count = 0;
  for (; count < items.size() && has_room(0); ++count) {
    put(items[count], IntMeaning::kNumber, depth + 1);
  }
  if (count < items.size()) [[unlikely]] {
    put_text(words_, kTooLarge, Tag::kOpaque);
    words_[head] = value_head(list ? Tag::kList : Tag::kTuple, count + 1);
    hash_from(head);
  }
}

[[gnu::noinline]] void ValueEncoder::put_rare(const c10::IValue& value, size_t depth) {
  if (value.isDevice()) {
    const c10::Device device = value.toDevice();
    const DeviceCode code{static_cast<uint8_t>(device.type()), device.index()};
    words_.push(value_head(Tag::kDevice, code.pack()));
  } else if (value.isString()) {
    const std::string& text = value.toStringRef();
    if (!has_room(words_for_text(text.size()))) return put_text(words_, kTooLarge, Tag::kOpaque);
    put_text(words_, text);
  } else if (value.isComplexDouble()) {
    const c10::complex<double> number = value.toComplexDouble();
    put_complex(words_, number.real(), number.imag());
  } else if (value.isUnsigned()) {
    format::put_scalar(words_, Tag::kUnsigned, value.toUInt());
  } else if (value.isTuple()) {
    put_items(false, value.toTupleRef().elements().asArrayRef(), depth);
  } else if (value.isObject()) {
    const auto& name = value.toObjectRef().type()->name();
    put_text(words_, name ? std::string_view(name->name()) : "Object", Tag::kOpaque);
  } else {
    put_text(words_, value.tagKind(), Tag::kOpaque);
  }
}

std::vector<Word> vocabulary(std::string_view torch_version) {
  WordBuffer out;
  put_text(out, torch_version);

  constexpr auto kDtypes = static_cast<int>(c10::ScalarType::Undefined);
  out.push(value_head(Tag::kList, kDtypes));
  for (int dtype = 0; dtype < kDtypes; ++dtype) {
    put_text(out, c10::getDtypeNames(static_cast<c10::ScalarType>(dtype)).first);
  }

  put_names(out, kLayoutNames);
  put_names(out, kMemoryFormatNames);

  out.push(value_head(Tag::kList, c10::COMPILE_TIME_MAX_DEVICE_TYPES));
  for (int type = 0; type < c10::COMPILE_TIME_MAX_DEVICE_TYPES; ++type) {
    put_text(out, c10::DeviceTypeName(static_cast<c10::DeviceType>(type), /*lower_case=*/true));
  }
  return {out.words().begin(), out.words().end()};
}

}  // namespace torchtap::adapter
