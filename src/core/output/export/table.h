// Fills the columns of a table from its rows, and hands them on in batches.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "core/output/export/column.h"

namespace torchtap::output {

struct Batch {
  std::vector<std::string_view> names;
  std::vector<Column> columns;
};

// Receives each batch of a table, and at least one. A table whose sink is empty is not made.
using BatchSink = std::function<void(const Batch&)>;

template <typename Row>
struct Field {
  std::string_view name;
  Column::Type type;
  void (*fill)(Column&, const Row&);
};

template <typename Row>
class Table {
 public:
  Table(std::span<const Field<Row>> fields, const BatchSink& sink) : fields_(fields), sink_(sink) {
    for (const Field<Row>& field : fields) {
      batch_.names.push_back(field.name);
      batch_.columns.emplace_back(field.type);
    }
  }

  void add(const Row& row) {
    if (is_full()) flush();
    for (size_t index = 0; index < fields_.size(); ++index) {
      fields_[index].fill(batch_.columns[index], row);
    }
  }

  void flush() {
    if (sink_) sink_(batch_);
    for (Column& column : batch_.columns) column.clear();
  }

 private:
  static constexpr size_t kBatchRows = size_t{1} << 16;
  static constexpr size_t kBatchBytes = size_t{32} << 20;
  static constexpr size_t kRowsPerSizeCheck = 16;

  bool is_full() const {
    const size_t rows = batch_.columns[0].rows();
    if (rows % kRowsPerSizeCheck != 0) return false;
    size_t bytes = 0;
    for (const Column& column : batch_.columns) bytes += column.bytes();
    return rows >= kBatchRows || bytes >= kBatchBytes;
  }

  std::span<const Field<Row>> fields_;
  const BatchSink& sink_;
  Batch batch_;
};

}  // namespace torchtap::output
