// A listing as two tables, in batches of columns. docs/export.md lists the columns.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include "core/model/listing.h"
#include "core/output/export/column.h"

namespace torchtap::output {

struct Batch {
  std::vector<std::string_view> names;
  std::vector<Column> columns;
};

// Receives each batch of a table, and at least one. A table whose sink is empty is not made.
using BatchSink = std::function<void(const Batch&)>;

// Returns the number of calls.
uint64_t export_tables(Listing& listing, const BatchSink& calls, const BatchSink& tensors,
                       Progress& progress);

}  // namespace torchtap::output
