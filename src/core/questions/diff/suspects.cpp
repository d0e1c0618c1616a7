#include "core/questions/diff/suspects.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace torchtap::questions {
namespace {

// Only the earliest can be the answer. A later one is filed again when it next has a consequence.
constexpr size_t kMaxFiled = 4096;

uint64_t& count_of(const Provenance& results) {
  return results.setup ? results.suspect->unread_in_setup : results.suspect->unread[results.run];
}

}  // namespace

void Suspects::mark_unread(Provenance& results) {
  if (results.suspect && !std::exchange(results.unread, true) && count_of(results)++ == 0)
    file(results.suspect);
}

void Suspects::mark_read(Provenance& results) {
  if (std::exchange(results.unread, false) && --count_of(results) == 0) file(results.suspect);
}

void Suspects::pin(const SharedSuspect& suspect) {
  for (uint64_t& count : suspect->unread) ++count;
  file(suspect);
}

void Suspects::unpin(const SharedSuspect& suspect) {
  for (uint64_t& count : suspect->unread) --count;
  file(suspect);
}

void Suspects::file(const SharedSuspect& suspect) {
  const auto keep_if = [&](ByMove& suspects, bool belongs) {
    if (belongs) {
      suspects.emplace(suspect->finding.move, suspect);
    } else {
      suspects.erase(suspect->finding.move);
    }
    if (suspects.size() > kMaxFiled) suspects.erase(std::prev(suspects.end()));
  };
  keep_if(unread_, !suspect->quiet && suspect->ends_unread());
  keep_if(dormant_, suspect->unread_in_setup != 0 || (suspect->quiet && suspect->ends_unread()));
}

void Suspects::confirm(const SharedSuspect& suspect, std::optional<Output> output) {
  if (suspect->quiet) return pin(suspect);
  if (confirmed_ && (confirmed_->finding.move <= suspect->finding.move || suspect->rejoined))
    return;
  confirmed_ = suspect;
  confirmed_->finding.difference.output = std::move(output);
}

bool Suspects::settled() const {
  return confirmed_ && std::all_of(unread_.begin(), unread_.lower_bound(confirmed_->finding.move),
                                   [](const auto& earlier) { return earlier.second->rejoined; });
}

const Suspect* Suspects::explaining() const {
  const auto found = std::ranges::find_if(
      dormant_, [](const auto& entry) { return !entry.second->finding.unexplained(); });
  return found != dormant_.end() ? found->second.get() : nullptr;
}

EarliestFindings Suspects::earliest() const {
  EarliestFindings found;
  if (confirmed_) found.confirmed = confirmed_->finding;
  if (!unread_.empty()) found.unread = unread_.begin()->second->finding;
  if (!dormant_.empty()) found.dormant = dormant_.begin()->second->finding;
  return found;
}

}  // namespace torchtap::questions
