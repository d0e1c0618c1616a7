// A listing as one file. docs/export.md says what each holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/model/listing.h"

namespace torchtap::output {

// Receives a file piece by piece.
using PieceSink = std::function<void(std::string_view)>;

// Each reads the listing to its end, and returns the number of calls.
uint64_t export_perfetto(Listing& listing, const PieceSink& sink, Progress& progress);
uint64_t export_dot(Listing& listing, const PieceSink& sink, Progress& progress);

inline void pass_on_if_full(std::string& out, const PieceSink& sink) {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  if (out.size() < kPieceBytes) return;
  sink(out);
  out.clear();
}

// Passes each entry to `writer`, which appends to `out`, and empties `out` into `sink` as it fills.
template <typename Writer>
uint64_t write_pieces(Listing& listing, Writer& writer, std::string& out, const PieceSink& sink,
                      Progress& progress) {
  uint64_t count = 0;
  listing.visit(progress, [&](const Entry& entry) {
    writer.add(entry);
    count += entry.call->is_event() ? 0 : 1;
    pass_on_if_full(out, sink);
    return true;
  });
  writer.finish();
  sink(out);
  return count;
}

}  // namespace torchtap::output
