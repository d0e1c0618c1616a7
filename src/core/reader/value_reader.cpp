#include "core/reader/value_reader.h"

#include "base/error.h"
#include "format/format.h"

namespace torchtap::reader {
namespace {

uint64_t body_words(Tag tag, uint64_t operand) {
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
  throw Damage("a value has an unknown tag");
}

}  // namespace

Words ValueReader::take(uint64_t count) {
  if (count > rest_.size()) throw Damage("a value runs past its record");
  const Words taken = rest_.first(count);
  rest_ = rest_.subspan(count);
  return taken;
}

Value ValueReader::value() {
  const Word head = word();
  const auto tag = static_cast<Tag>(head & ((1U << kTagBits) - 1));
  const uint64_t operand = head >> kTagBits;
  return {tag, operand, take(body_words(tag, operand))};
}

std::string_view ValueReader::text() {
  const Value found = value();
  if (found.tag != Tag::kString) throw Damage("a name is not a string");
  return found.text();
}

Words ValueReader::skip(size_t& tensors, size_t depth) {
  if (depth > kMaxValueDepth) throw Damage("lists nest too deeply");
  const Words start = rest_;
  const Value found = value();
  if (found.tag == Tag::kTensor) ++tensors;
  if (found.is_sequence()) {
    for (uint64_t item = 0; item < found.operand; ++item) skip(tensors, depth + 1);
  }
  return start.first(start.size() - rest_.size());
}

}  // namespace torchtap::reader
