#include "counts.h"

#include <cstdint>
#include <map>
#include <mutex>

namespace sim {
namespace {

using Tally = std::map<std::string, uint64_t, std::less<>>;

struct Counts {
  std::mutex mutex;
  Tally counters;
  Tally launches;
};

Counts& counts() {
  static auto* const leaked = new Counts;
  return *leaked;
}

void increment(Tally& tally, std::string_view name) {
  const std::lock_guard lock(counts().mutex);
  const auto found = tally.find(name);
  ++(found == tally.end() ? tally[std::string(name)] : found->second);
}

}  // namespace

void count(std::string_view counter) { increment(counts().counters, counter); }

void count_launch(std::string_view name) { increment(counts().launches, name); }

void reset_counts() {
  const std::lock_guard lock(counts().mutex);
  counts().counters.clear();
  counts().launches.clear();
}

std::string format_counts() {
  const std::lock_guard lock(counts().mutex);
  std::string text;
  const auto append = [&](std::string_view kind, const Tally& tally) {
    for (const auto& [name, times] : tally) {
      text.append(kind).append(name).append(" ").append(std::to_string(times)).append("\n");
    }
  };
  append("counter ", counts().counters);
  append("launch ", counts().launches);
  return text;
}

}  // namespace sim
