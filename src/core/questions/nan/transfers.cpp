#include "core/questions/nan/transfers.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <tuple>

namespace torchtap::questions {

Transfers::Endpoint Transfers::Endpoint::of(const Call& call, const TensorValues& values) {
  return {call.process_key(), std::hash<std::string_view>()(call.header().process.host.view()),
          call.context.step, values.summary.hash};
}

void Transfers::send(const Call& call, const TensorValues& values, const CallMark& mark,
                     Taint taint) {
  sent_.push_back({Endpoint::of(call, values), mark.group, mark.collective, call.start_ns, taint});
}

void Transfers::receive(const Call& call, const TensorValues& values, Taint taint) {
  receivers_[ledger_.source_number(taint)] = Endpoint::of(call, values);
}

// A sender is in the same group. The likeliest is one of the same collective, then one that sent
// the same bits that arrived, then one of the same step. Times decide the rest only within a host.
// On another host, whose clock may differ, a rank that made the values itself is preferred to one
// that relays them.
Taint Transfers::sender_of(uint32_t source) const {
  const auto receiver = receivers_.find(source);
  if (receiver == receivers_.end()) return 0;
  const Endpoint& to = receiver->second;
  const CallMark& origin = ledger_.sources()[source].origin;
  const auto gap = [](uint64_t a, uint64_t b) { return std::max(a, b) - std::min(a, b); };
  const auto distance = [&](const Sent& sent) {
    const bool same_clock = sent.from.host == to.host;
    const bool later = same_clock ? sent.time_ns > origin.time_ns : sent.from.step > to.step;
    const bool relayed = !same_clock && receivers_.contains(ledger_.source_number(sent.taint));
    return std::tuple(
        origin.staged && origin.group == 0 ? later : sent.collective != origin.collective,
        sent.from.hash != to.hash, gap(sent.from.step, to.step), relayed,
        same_clock ? gap(sent.time_ns, origin.time_ns) : 0);
  };
  const Sent* best = nullptr;
  for (const Sent& sent : sent_) {
    if (!origin.staged && sent.from.process == to.process) continue;
    if (origin.group != 0 && sent.group != 0 && sent.group != origin.group) continue;
    if (best == nullptr || distance(sent) < distance(*best)) best = &sent;
  }
  return best != nullptr ? best->taint : 0;
}

}  // namespace torchtap::questions
