// One pass of a report over the calls of level `op`.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "core/model/listing.h"

namespace torchtap::output {

// Which calls a page shows.
struct ReportScope {
  Selection filters;
  bool setup = false;  // Totals and ranges include the calls of setup. The list always does.
};

// Calls `visit(entry, chosen)` for each entry before index `end`, until it returns false. It is
// given the entries that the filters reject too, since data flows through them. Returns the
// listing, for its reader.
template <typename Visit>
std::unique_ptr<Listing> visit_all(const std::string& path, Selection filters, uint64_t end,
                                   Progress& progress, const Visit& visit) {
  const uint64_t stop = std::exchange(filters.stop, end);
  filters.level = Level::kOp;
  filters.compiling = filters.events = false;
  auto listing = std::make_unique<Listing>(path, std::move(filters));
  listing->watch_rejected([&](const Entry& entry) { visit(entry, false); });
  listing->visit(progress, [&](const Entry& entry) { return visit(entry, entry.index < stop); });
  listing->watch_rejected({});
  return listing;
}

}  // namespace torchtap::output
