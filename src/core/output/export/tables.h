// A listing as tables, in batches of columns. docs/export.md lists the columns.
#pragma once

#include "core/model/listing.h"
#include "core/output/export/table.h"

namespace torchtap::output {

// Returns the number of calls. No filter applies to `lifetimes`, which needs --memory.
uint64_t export_tables(Listing& listing, const BatchSink& calls, const BatchSink& tensors,
                       const BatchSink& lifetimes, Progress& progress);

}  // namespace torchtap::output
