// A column of a table, in the memory layout of Apache Arrow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/reader/origin.h"

namespace torchtap::output {

// Each method that takes a value appends a row, and must fit the column's type.
class Column {
 public:
  enum class Type : uint8_t {
    kBool,
    kInt,
    kReal,
    kText,
    kInts,
    kTexts,
    kRealsByName,
  };

  explicit Column(Type type);

  void null();
  void boolean(bool value);
  void integer(int64_t value) { put(value); }
  void real(double value) { put(value); }
  void text(std::string_view value);  // Bytes that are not UTF-8 become U+FFFD.
  void text_if(const OptionalText& value) { value ? text(*value) : null(); }

  // For kInt. What does not fit wraps.
  void count(uint64_t value) { put(value); }
  void count_if(bool present, uint64_t value) { present ? count(value) : null(); }

  // A list is its items, appended to the children, and then this. A map has two children.
  void end_list();
  Column& child(size_t index = 0) { return children_[index]; }

  Type type() const { return type_; }
  size_t rows() const { return rows_; }
  size_t bytes() const;
  const std::string& validity() const { return validity_; }
  const std::string& offsets() const { return offsets_; }  // Of texts and lists, as int32.
  const std::string& data() const { return data_; }
  const std::vector<Column>& children() const { return children_; }

  void clear();

 private:
  template <typename T>
  void put(T value) {
    data_.append(reinterpret_cast<const char*>(&value), sizeof value);
    end_row(true);
  }
  void end_row(bool valid);
  void put_offset();
  bool has_offsets() const { return type_ >= Type::kText; }

  Type type_;
  size_t rows_ = 0;
  std::string validity_;
  std::string offsets_;
  std::string data_;
  std::vector<Column> children_;
};

}  // namespace torchtap::output
