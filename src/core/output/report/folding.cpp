#include "core/output/report/folding.h"

#include <algorithm>
#include <utility>

namespace torchtap::output {
namespace {

constexpr uint64_t kCallsBesidePin = 20;
// A last round can be a single call, such as `loss.item()` after the last optimizer step.
constexpr uint64_t kLastCalls = 50;
constexpr uint64_t kMinPartCalls = 10;
constexpr size_t kMaxLike = 4;

}  // namespace

Folding::Folding(const Survey& survey, uint64_t max_calls, const std::set<uint64_t>& pinned)
    : pinned_(pinned),
      by_passes_(survey.axis().passes),
      last_position_(survey.axis().last),
      all_fit_(survey.calls() <= max_calls),
      room_for_pins_(pinned.empty() ? 0 : max_calls / 5) {
  const auto room = static_cast<double>(max_calls - room_for_pins_);
  for (const auto& [key, found] : survey.processes()) {
    // Half is shared equally, and half by calls.
    const double share =
        0.5 / static_cast<double>(survey.processes().size()) +
        0.5 * static_cast<double>(found.calls) / static_cast<double>(survey.calls());
    const auto calls = static_cast<uint64_t>(room * share);
    Process& process = processes_[key];
    process.survey = found;
    process.room_at_end = calls / 4;
    process.room = calls - process.room_at_end;
  }
}

uint64_t Folding::add(const Entry& entry, const CallSite& site) {
  const uint64_t step = entry.call->context.step;
  Process& process = processes_[entry.call->process_key()];
  Round& round = process.round;
  const bool anchor = site.hash == process.survey.anchor;
  const bool long_setup = entry.call->setup && process.survey.setup_calls > process.room_at_end;
  if (step != round.step || (anchor && round.has_anchor) ||
      (round.long_setup && !entry.call->setup)) {
    end_round(process);
  }
  round.long_setup = long_setup;

  process.anchors += anchor ? 1 : 0;
  const uint64_t position =
      by_passes_ ? std::max<uint64_t>(process.anchors, 1) - 1 : std::min(step, last_position_);
  round.step = step;
  round.position = position;
  round.has_anchor = round.has_anchor || anchor;
  round.fingerprint += site.hash;
  if (pinned_.contains(entry.index)) round.pins.push_back(round.calls.end);
  ++round.calls.end;
  return position;
}

std::map<uint64_t, std::vector<Stretch>> Folding::finish() {
  std::map<uint64_t, std::vector<Stretch>> stretches;
  for (auto& [key, process] : processes_) {
    end_round(process);
    stretches[key] = std::move(process.stretches);
  }
  return stretches;
}

void Folding::end_round(Process& process) {
  const Round& round = process.round;
  const Range calls = round.calls;
  if (calls.size() == 0) return;
  const auto earlier = process.listed.find(round.fingerprint);
  const bool repeats = earlier != process.listed.end();

  std::vector<Range> chosen;
  if (all_fit_) {
    chosen.push_back(calls);
  } else if (!repeats) {
    // If a round is too long, its start is listed, and some room is kept for later rounds.
    const uint64_t room = round.long_setup ? process.room / 4 : process.room;
    const uint64_t taken = calls.size() <= room    ? calls.size()
                           : room >= kMinPartCalls ? room - room / 4
                                                   : 0;
    process.room -= taken;
    if (taken != 0) {
      chosen.push_back({calls.begin, calls.begin + taken});
      process.listed[round.fingerprint] = round.position;
    }
  }
  if (const uint64_t total = process.survey.calls; calls.end + kLastCalls > total) {
    const uint64_t begin = std::max(calls.begin, total - std::min(total, process.room_at_end));
    if (begin < calls.end) chosen.push_back({begin, calls.end});
  }
  choose_pinned(round, chosen);

  const uint64_t* like = repeats ? &earlier->second : nullptr;
  std::ranges::sort(chosen, {}, &Range::begin);
  for (const Range& range : chosen) {
    extend(process, range.begin, false, like);
    extend(process, range.end, true, like);
  }
  extend(process, calls.end, false, like);
  process.round = {{calls.end, calls.end}};
}

void Folding::choose_pinned(const Round& round, std::vector<Range>& chosen) {
  if (round.pins.empty()) return;
  if (round.calls.size() <= room_for_pins_ / 2) {
    room_for_pins_ -= round.calls.size();
    chosen.push_back(round.calls);
    return;
  }
  for (const uint64_t pin : round.pins) {
    const uint64_t beside = std::min(kCallsBesidePin, room_for_pins_ / 4);
    room_for_pins_ -= 2 * beside;
    chosen.push_back({pin - std::min(beside, pin - round.calls.begin),
                      std::min(pin + beside + 1, round.calls.end)});
  }
}

void Folding::extend(Process& process, uint64_t end, bool listed, const uint64_t* like) {
  std::vector<Stretch>& stretches = process.stretches;
  const uint64_t begin = stretches.empty() ? 0 : stretches.back().end;
  if (end <= begin) return;
  if (stretches.empty() || stretches.back().listed != listed) {
    stretches.push_back({.listed = listed, .first_position = process.round.position});
  }
  Stretch& stretch = stretches.back();
  stretch.end = end;
  stretch.last_position = process.round.position;
  if (listed || like == nullptr) return;
  stretch.folded += end - begin;
  if (stretch.like.size() < kMaxLike) stretch.like.insert(*like);
}

}  // namespace torchtap::output
