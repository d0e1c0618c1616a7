#include "core/output/export/column.h"

#include <utility>

#include "base/error.h"
#include "base/escape.h"

namespace torchtap::output {
namespace {

void put_bit(std::string& bits, size_t index, bool value) {
  if (index % 8 == 0) bits += '\0';
  bits.back() = static_cast<char>(bits.back() | static_cast<int>(value) << index % 8);
}

}  // namespace

Column::Column(Type type) : type_(type) {
  if (type == Type::kTexts || type == Type::kRealsByName) children_.emplace_back(Type::kText);
  if (type == Type::kInts) children_.emplace_back(Type::kInt);
  if (type == Type::kRealsByName) children_.emplace_back(Type::kReal);
  clear();
}

void Column::null() {
  if (type_ == Type::kBool) {
    put_bit(data_, rows_, false);
  } else if (!has_offsets()) {
    data_.append(sizeof(uint64_t), '\0');
  }
  end_row(false);
}

void Column::boolean(bool value) {
  put_bit(data_, rows_, value);
  end_row(true);
}

void Column::text(std::string_view value) {
  append_utf8(data_, value);
  end_row(true);
}

void Column::end_list() { end_row(true); }

void Column::end_row(bool valid) {
  put_bit(validity_, rows_++, valid);
  if (has_offsets()) put_offset();
}

void Column::put_offset() {
  const size_t end = children_.empty() ? data_.size() : children_[0].rows();
  if (!std::in_range<int32_t>(end)) {
    throw TraceError("a call has more than 2 GB of text; leave it out with a filter");
  }
  const auto offset = static_cast<int32_t>(end);
  offsets_.append(reinterpret_cast<const char*>(&offset), sizeof offset);
}

size_t Column::bytes() const {
  size_t total = offsets_.size() + data_.size();
  for (const Column& items : children_) total += items.bytes();
  return total;
}

void Column::clear() {
  rows_ = 0;
  for (std::string* buffer : {&validity_, &offsets_, &data_}) buffer->clear();
  for (Column& items : children_) items.clear();
  if (has_offsets()) put_offset();
}

}  // namespace torchtap::output
