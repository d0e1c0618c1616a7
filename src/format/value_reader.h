#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/saturating.h"
#include "base/words.h"
#include "format/geometry.h"
#include "format/values.h"

namespace torchtap::format {

// One value, pointing into the words that it was read from. The items of a list follow it.
struct Value {
  Tag tag = Tag::kNone;
  uint64_t operand = 0;
  Words body;

  bool is_sequence() const { return tag == Tag::kList || tag == Tag::kTuple; }
  int64_t integer() const { return static_cast<int64_t>(body[0]); }
  double real() const { return std::bit_cast<double>(body[0]); }
  double imaginary() const { return std::bit_cast<double>(body[1]); }
  std::string_view text() const { return {reinterpret_cast<const char*>(body.data()), operand}; }

  TensorType tensor() const { return TensorType::unpack(operand); }
  Words sizes() const { return body.first(tensor().rank); }
  Words strides() const { return body.subspan(tensor().rank); }
};

// Of a tensor with strides. `offset` counts elements, and is as untrusted as the rest.
inline Geometry geometry_of(const Value& tensor, uint64_t item_bytes, int64_t offset) {
  const auto as_signed = [](Words words) {
    return std::span(reinterpret_cast<const int64_t*>(words.data()), words.size());
  };
  return {item_bytes, saturating_product(std::array{static_cast<Word>(offset), item_bytes}),
          as_signed(tensor.sizes()), as_signed(tensor.strides())};
}

// Reads untrusted words. Every method throws Damage rather than read past their end.
class ValueReader {
 public:
  explicit ValueReader(Words words) : rest_(words) {}

  bool done() const { return rest_.empty(); }
  Words rest() const { return rest_; }

  Word word() { return take(1)[0]; }
  Value value() {
    const Word head = word();
    const auto tag = static_cast<Tag>(head & ((1U << kTagBits) - 1));
    const uint64_t operand = head >> kTagBits;
    return {tag, operand, take(body_words(tag, operand))};
  }
  std::string_view text();

  // Skips one value with its items, adds its number of tensors to `tensors`, and returns its words.
  Words skip(size_t& tensors, size_t depth = 0);

 private:
  Words take(uint64_t count) {
    if (count > rest_.size()) fail("a value runs past its record");
    const Words taken = rest_.first(count);
    rest_ = rest_.subspan(count);
    return taken;
  }

  static uint64_t body_words(Tag tag, uint64_t operand) {
    switch (tag) {
      case Tag::kNone:
      case Tag::kUndefined:
      case Tag::kBool:
      case Tag::kList:
      case Tag::kTuple:
      case Tag::kDtype:
      case Tag::kLayout:
      case Tag::kMemoryFormat:
      case Tag::kDevice:
        return 0;
      case Tag::kInt:
      case Tag::kUnsigned:
      case Tag::kFloat:
        return 1;
      case Tag::kComplex:
        return 2;
      case Tag::kString:
      case Tag::kOpaque:
        return words_for_text(operand);
      case Tag::kTensor: {
        const TensorType type = TensorType::unpack(operand);
        return uint64_t{type.rank} * ((type.flags & TensorType::kHasStrides) != 0 ? 2 : 1);
      }
    }
    fail("a value has an unknown tag");
  }

  [[noreturn]] static void fail(const char* reason);

  Words rest_;
};

// Visits the tensors among `values`, in lists too, in the order of a call's tensor references.
template <typename Visit>
void for_each_tensor(Words values, const Visit& visit) {
  for (ValueReader reader(values); !reader.done();) {
    if (const Value value = reader.value(); value.tag == Tag::kTensor) visit(value);
  }
}

}  // namespace torchtap::format
