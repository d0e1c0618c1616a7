#include "format/value_reader.h"

#include "base/error.h"
#include "format/format.h"

namespace torchtap::format {

void ValueReader::fail(const char* reason) { throw Damage(reason); }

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

}  // namespace torchtap::format
