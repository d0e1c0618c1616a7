#include "core/questions/diff/overlap.h"

#include <algorithm>
#include <deque>

#include "core/questions/diff/call_source.h"

namespace torchtap::questions {
namespace {

constexpr size_t kOpeningCalls = 32;

struct Print {
  uint64_t results;
  CallKey key;
};

// Moves the window on by one call.
bool slide(std::deque<Print>& window, CallSource& source, DiffCall& call) {
  if (!source.next(call)) return false;
  window.push_back({call.keys[DiffCall::kExact], call.key});
  if (window.size() > kOpeningCalls) window.pop_front();
  return true;
}

Threads busiest_thread(const RunSurvey& run) {
  return {&*std::ranges::max_element(run.threads, {}, [](const ThreadSurvey& thread) {
    return std::pair(thread.main, thread.entries);
  })};
}

}  // namespace

std::array<CallKey, 2> find_overlap(const ComparedRuns& runs, const RunSurveys& surveys,
                                    Progress& progress) {
  DiffCall call;
  for (const size_t later : {0, 1}) {
    if (!surveys[later].trimmed) continue;
    std::deque<Print> opening;
    CallSource own(runs[later], busiest_thread(surveys[later]), false, progress);
    while (opening.size() < kOpeningCalls && slide(opening, own, call)) {
    }
    std::deque<Print> window;
    CallSource other(runs[1 - later], busiest_thread(surveys[1 - later]), false, progress);
    while (slide(window, other, call)) {
      if (!std::ranges::equal(opening, window, {}, &Print::results, &Print::results)) continue;
      std::array<CallKey, 2> starts;
      starts[later] = opening.front().key;
      starts[1 - later] = window.front().key;
      return starts;
    }
  }
  cannot_tell(
      "--max-size has dropped the oldest calls, and the traces have neither a whole step nor their "
      "first calls in common; the runs may have diverged earlier. Record with a larger --max-size, "
      "or mark steps with torchtap.step()");
}

}  // namespace torchtap::questions
