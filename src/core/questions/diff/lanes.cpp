#include "core/questions/diff/lanes.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

namespace torchtap::questions {
namespace {

constexpr uint64_t kOpeningCalls = 8;
// How far to look for a counterpart. A longer stretch of extra calls counts as a difference.
constexpr size_t kWindowCalls = size_t{1} << 17;

Lane::Part part_of(const Call& call) {
  return call.context.node_name ? Lane::Part::kNodes : Lane::Part::kRest;
}

}  // namespace

bool Lane::holds(const Call& call) const {
  return call.thread.number == thread && (part == Part::kAll || part == part_of(call));
}

RunLanes RunLanes::read(const RunChoice& run, const RunScope& scope, bool values, bool split,
                        Progress& progress) {
  Reader reader(run.path);
  std::map<uint64_t, size_t> ordinals;
  std::map<uint64_t, size_t> hosts;
  std::map<int64_t, size_t> per_rank;
  for (const ProcessSummary& process : reader.processes()) {
    const uint64_t key = process.info.key();
    ordinals[key] = per_rank[process.info.rank]++;
    hosts[key] = process.host;
  }

  RunLanes found;
  std::map<std::tuple<uint64_t, uint64_t, Lane::Part>, Lane> lanes;
  DiffCall hashed;
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    const int64_t rank = call->header().process.rank;
    if (!DiffCall::counts(*call, values) || run.rank.value_or(rank) != rank ||
        !scope.selected.contains(call->key)) {
      continue;
    }
    hashed.assign(*call, values, false);
    const Lane::Part part = split ? part_of(*call) : Lane::Part::kAll;
    Lane& lane = lanes[{call->key.stream, call->thread.number, part}];
    if (lane.calls++ == 0) {
      lane = {call->key.stream, call->thread.number, part, rank, ordinals[call->process_key()],
              call->key,        call->start_ns,      1};
      lane.process_key = call->process_key();
      lane.host = hosts[lane.process_key];
    }
    lane.calls_in_nodes += call->context.node_name ? 1 : 0;
    lane.whole = mix(lane.whole, hashed.keys[DiffCall::kExact]);
    if (lane.calls <= kOpeningCalls) lane.opening = lane.whole;
    if (scope.judged.contains(call->key)) {
      ++lane.judged_calls;
      if (values)
        found.unchecked += std::ranges::count(call->values, false, &TensorValues::checked);
    }
    if (const auto [row, added] = found.modules.try_emplace(hashed.module); added) {
      row->second.module = call->origin().module;
      row->second.phase = call->phase();
    }
  }
  for (const auto& [key, lane] : lanes) found.lanes.push_back(lane);
  std::ranges::stable_sort(found.lanes, {},
                           [](const Lane& lane) { return std::pair(lane.host, lane.start_ns); });
  found.warnings = reader.warnings();
  return found;
}

bool RunLanes::has_autograd_thread() const {
  return std::ranges::any_of(lanes, [](const Lane& lane) {
    return lane.thread != 0 && lane.calls_in_nodes == lane.calls;
  });
}

bool RunLanes::has_several_ranks() const {
  return std::ranges::adjacent_find(lanes, std::not_equal_to(), &Lane::rank) != lanes.end();
}

// Threads are numbered by their first call, which is a race. So lanes are paired by what they
// compute before they are paired by number.
std::vector<std::array<const Lane*, 2>> pair_lanes(const RunLanes& a, const RunLanes& b,
                                                   bool by_rank) {
  using Key = std::array<uint64_t, 4>;
  const std::array<std::function<std::optional<uint64_t>(const Lane&)>, 5> tiers{
      [](const Lane& lane) {
        return lane.process == 0 && lane.thread == 0 && lane.part != Lane::Part::kNodes
                   ? std::optional<uint64_t>(0)
                   : std::nullopt;
      },
      [](const Lane& lane) { return lane.whole; }, [](const Lane& lane) { return lane.opening; },
      [](const Lane& lane) { return mix(lane.process, lane.thread); },
      [](const Lane& lane) { return lane.process; }};

  std::vector<std::array<const Lane*, 2>> pairs;
  std::vector<const Lane*> left;
  left.reserve(a.lanes.size());
  pairs.reserve(a.lanes.size() + b.lanes.size());
  for (const Lane& lane : a.lanes) left.push_back(&lane);
  for (const Lane& lane : b.lanes) pairs.push_back({nullptr, &lane});
  for (const auto& tier : tiers) {
    const auto key_of = [&](const Lane& lane) {
      const std::optional<uint64_t> key = tier(lane);
      return Key{by_rank ? static_cast<uint64_t>(std::max<int64_t>(lane.rank, 0)) : 0,
                 static_cast<uint64_t>(lane.part), key.value_or(0),
                 key ? 0 : reinterpret_cast<uintptr_t>(&lane)};
    };
    std::multimap<Key, const Lane**> waiting;
    for (const Lane*& lane : left) {
      if (lane != nullptr) waiting.emplace(key_of(*lane), &lane);
    }
    for (auto& [mine, other] : pairs) {
      if (mine != nullptr) continue;
      const Key key = key_of(*other);
      const auto found = waiting.lower_bound(key);
      if (found == waiting.end() || found->first != key) continue;
      mine = std::exchange(*found->second, nullptr);
      waiting.erase(found);
    }
  }
  for (const Lane* lane : left) {
    if (lane != nullptr) pairs.push_back({lane, nullptr});
  }
  return pairs;
}

const DiffCall* LaneWindow::at(size_t distance) {
  if (distance >= std::min<uint64_t>(kWindowCalls, remaining())) return nullptr;
  while (slots_.size() <= distance) {
    const Call* call = reader_.next();
    if (call == nullptr) return nullptr;
    progress_.tick(reader_);
    if (!lane_.holds(*call) || !DiffCall::counts(*call, values_) ||
        !scope_.selected.contains(call->key)) {
      continue;
    }
    if (spare_.empty()) spare_.emplace_back();
    slots_.emplace_back(std::move(spare_.back())).call.assign(*call, values_, true);
    spare_.pop_back();
  }
  return &slots_[distance].call;
}

void LaneWindow::pop() {
  Slot& slot = slots_.front();
  for (size_t likeness = 0; indexed_ > 0 && likeness < chains_.size(); ++likeness) {
    const auto chain = chains_[likeness].find(slot.call.keys[likeness]);
    if (chain->second.last == popped_) {
      chains_[likeness].erase(chain);
    } else {
      chain->second.first = slot.next[likeness];
    }
  }
  if (indexed_ > 0) --indexed_;
  ++popped_;
  spare_.push_back(std::move(slot));
  slots_.pop_front();
}

bool LaneWindow::index_one_more() {
  const DiffCall* call = at(indexed_);
  // A counterpart lies in this step of the program, or the next few.
  if (call == nullptr || call->step > slots_.front().call.step + 2) return false;
  const uint64_t number = popped_ + indexed_++;
  for (size_t likeness = 0; likeness < chains_.size(); ++likeness) {
    const auto [chain, added] =
        chains_[likeness].try_emplace(call->keys[likeness], Chain{number, number});
    if (!added) slots_[std::exchange(chain->second.last, number) - popped_].next[likeness] = number;
  }
  return true;
}

std::optional<size_t> LaneWindow::find(const DiffCall& wanted, DiffCall::Likeness likeness) {
  const uint64_t key = wanted.keys[likeness];
  if (const auto chain = chains_[likeness].find(key); chain != chains_[likeness].end()) {
    return chain->second.first - popped_;
  }
  while (index_one_more()) {
    if (slots_[indexed_ - 1].call.keys[likeness] == key) return indexed_ - 1;
  }
  return std::nullopt;
}

}  // namespace torchtap::questions
