#include "core/questions/diff/pool_pairing.h"

#include <algorithm>
#include <unordered_map>

namespace torchtap::questions {
namespace {

constexpr size_t kWaitingCalls = size_t{1} << 15;
constexpr size_t kCandidatesForTolerance = 256;
constexpr size_t kNoCounterpart = SIZE_MAX;

// What counterparts have in common, from strict to loose. The first three need equal inputs, and
// the third allows for lines that have moved.
using Tiers = std::array<uint64_t, 5>;

Tiers tiers_of(const DiffCall& call, uint64_t inputs) {
  const uint64_t place = call.inputs.empty() ? call.site() : call.keys[DiffCall::kSameModule];
  return {mix(mix(call.site(), inputs), call.arguments), mix(call.site() + 1, inputs),
          mix(place + 2, inputs), mix(call.site() + 3, call.arguments), call.site()};
}

uint64_t identity_of(const DiffTensor& tensor) {
  return mix(tensor.memory.storage, tensor.values.summary.hash);
}

}  // namespace

bool PoolPairing::has_room(size_t run) const { return waiting_[run].size() < kWaitingCalls; }

bool PoolPairing::empty() const { return waiting_[0].empty() && waiting_[1].empty(); }

void PoolPairing::add(size_t run, const DiffCall& call) {
  for (const DiffTensor& result : call.outputs) written_[run][result.memory.storage] = true;
  waiting_[run].push_back({call});
}

void PoolPairing::add_twin(size_t run, const DiffCall& call) {
  const auto is_written = [&](const DiffTensor& input) {
    return written_[run].find(input.memory.storage) != nullptr;
  };
  if (std::ranges::any_of(call.inputs, is_written)) waiting_[run].push_back({call, true});
}

uint64_t PoolPairing::inputs_as_in_a(const DiffCall& b) {
  uint64_t hash = 0;
  for (const DiffTensor& input : b.inputs) {
    if (!input.read) continue;
    const uint64_t* known = counterparts_.find(identity_of(input));
    hash = mix(hash, known != nullptr ? *known : input.values.summary.hash);
  }
  return hash;
}

std::vector<size_t> PoolPairing::find_counterparts(size_t count) {
  std::vector<Waiting>& in_a = waiting_[0];
  // The last of each list is the earliest call.
  std::unordered_map<uint64_t, std::vector<size_t>> candidates;
  for (size_t index = count == 0 ? 0 : in_a.size(); index-- > 0;) {
    if (in_a[index].twin) continue;
    candidates[in_a[index].call.keys[DiffCall::kSameModule]].push_back(index);
    for (const uint64_t key : tiers_of(in_a[index].call, in_a[index].call.hash_of_inputs()))
      candidates[key].push_back(index);
  }
  // The earliest with `key` that passes `test`.
  const auto find = [&](uint64_t key, const auto& test) {
    const auto found = candidates.find(key);
    if (found == candidates.end()) return kNoCounterpart;
    std::vector<size_t>& list = found->second;
    while (!list.empty() && in_a[list.back()].paired) list.pop_back();
    const auto end =
        list.rbegin() + static_cast<ptrdiff_t>(std::min(list.size(), kCandidatesForTolerance));
    const auto first = std::find_if(list.rbegin(), end, [&](size_t index) {
      return !in_a[index].paired && test(in_a[index].call);
    });
    return first != end ? *first : kNoCounterpart;
  };

  std::vector<size_t> found(count, kNoCounterpart);
  for (size_t index = 0; index < count; ++index) {
    if (waiting_[1][index].twin) continue;
    const DiffCall& b = waiting_[1][index].call;
    const Tiers tiers = tiers_of(b, inputs_as_in_a(b));
    size_t& match = found[index];
    for (size_t tier = 0; tier < tiers.size() && !comparer_.exact() && match == kNoCounterpart;
         ++tier) {
      match = find(tiers[tier], [&](const DiffCall& a) { return comparer_.same_results(a, b); });
    }
    for (size_t tier = 0; tier < tiers.size() && match == kNoCounterpart; ++tier) {
      match = find(tiers[tier], [](const DiffCall&) { return true; });
    }
    // A batch is collated on another line in a worker. A wrong guess there raises no alarm.
    if (match == kNoCounterpart) {
      match = find(b.keys[DiffCall::kSameModule],
                   [&](const DiffCall& a) { return a.feeds != b.feeds; });
    }
    if (match == kNoCounterpart) continue;
    in_a[match].paired = true;
    const DiffCall& a = in_a[match].call;
    for (size_t result = 0; result < std::min(a.outputs.size(), b.outputs.size()); ++result) {
      counterparts_[identity_of(b.outputs[result])] = a.outputs[result].values.summary.hash;
    }
  }
  return found;
}

void PoolPairing::pair_some(const std::array<bool, 2>& ended) {
  auto& [in_a, in_b] = waiting_;
  const size_t of_b = ended[1] ? in_b.size() : in_b.size() / 2;
  const size_t of_a = !ended[0] ? in_a.size() / 2 : ended[1] ? in_a.size() : 0;
  const std::vector<size_t> counterparts = find_counterparts(of_b);

  size_t next_of_a = 0;
  const auto judge_extras_of_a = [&](size_t end) {
    for (; next_of_a < std::min(end, of_a); ++next_of_a) {
      if (!in_a[next_of_a].paired && !in_a[next_of_a].twin) judge_.extra(0, in_a[next_of_a].call);
    }
  };
  for (size_t index = 0; index < of_b; ++index) {
    if (in_b[index].twin) continue;
    judge_.reach(in_b[index].call);
    if (counterparts[index] == kNoCounterpart) {
      judge_.extra(1, in_b[index].call);
    } else {
      judge_extras_of_a(counterparts[index]);
      judge_.pair(in_a[counterparts[index]].call, in_b[index].call);
    }
  }
  judge_extras_of_a(of_a);

  for (const auto& [run, count] : {std::pair<size_t, size_t>(0, of_a), {1, of_b}}) {
    std::vector<Waiting>& calls = waiting_[run];
    for (size_t index = 0; index < count; ++index) {
      if (calls[index].twin) judge_.agree(run, calls[index].call);
    }
    calls.erase(calls.begin(), calls.begin() + static_cast<ptrdiff_t>(count));
    std::erase_if(calls, [](const Waiting& waiting) { return waiting.paired; });
  }
}

}  // namespace torchtap::questions
