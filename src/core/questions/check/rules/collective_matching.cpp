#include "core/questions/check/rules/collective_matching.h"

#include <array>

#include "base/text/strings.h"

namespace torchtap::questions::check {
namespace {

constexpr size_t kMaxOpenArrivals = size_t{1} << 20;
constexpr size_t kMaxMeetingsWithLines = 16;  // Only the first open one is ever reported.
constexpr size_t kMaxLinesRun = 1024;

bool is_transfer(const CheckedCall& at) { return at.is(Trait::kSends) || at.is(Trait::kReceives); }

uint64_t signature_of(const CheckedCall& at) {
  // `_c10d_functional::all_reduce` is carried out as `c10d::allreduce_`.
  std::string name(is_transfer(at) ? "" : without_namespace(at.call().op().name));
  std::erase(name, '_');
  uint64_t signature = hash_text(name);
  if (!at.is(Trait::kNeedsEqualSizes) && !is_transfer(at)) return signature;
  for (const Operand& input : at.inputs()) {
    if (input.parameter != at.inputs()[0].parameter) break;
    signature = mix(signature + input.elements(), hash_text(input.dtype));
  }
  return mix(signature, std::bit_cast<uint64_t>(at.number("root_rank").value_or(0)));
}

}  // namespace

bool signatures_differ(const Meeting& meeting) {
  return std::ranges::any_of(
      meeting, [&](const Arrival& arrival) { return arrival.signature != meeting[0].signature; });
}

CollectiveMatching::CollectiveMatching(const Reader& reader) : trimmed_(reader.trimmed()) {
  for (const ProcessSummary& process : reader.processes()) {
    if (process.info.rank < 0) continue;
    habits_[process.info.key()].process = &process;
    // A DataLoader worker has its parent's rank, and starts later.
    ranks_.try_emplace(process.info.rank, JobRank{&process});
  }
}

void CollectiveMatching::see(const CheckedCall& at) {
  const Call& call = at.call();
  const auto found = gave_up_ ? habits_.end() : habits_.find(call.process_key());
  if (found == habits_.end()) return;
  Habits& habits = found->second;
  JobRank& rank = ranks_[habits.process->info.rank];
  if (call.collective) rank.process = habits.process;
  if (rank.process != habits.process) return;
  rank.last_call = call.key;
  rank.last_ns = std::max(rank.last_ns, call.start_ns + call.duration_ns);
  if (std::exchange(habits.last_line, at.line()) != at.line() && rank.lines.size() < kMaxLinesRun &&
      std::exchange(habits.line_epochs[at.line()], habits.epoch) != habits.epoch) {
    rank.lines.emplace_back(at.line(), call.key);
  }
  // Only monitored_barrier() waits inside its call. Any other raises before it reaches the group.
  const bool refused = call.raised() && !call.op().name.ends_with("barrier_");
  if (call.collective && !call.collective->members.empty() && !refused) {
    arrive(at, *call.collective, rank, habits);
  }
}

void CollectiveMatching::arrive(const CheckedCall& at, const Collective& collective, JobRank& rank,
                                Habits& habits) {
  const Call& call = at.call();
  const auto [channel, number] = meeting_of(at, collective);
  Arrival arrival{
      habits.process->info.rank, call.process_key(), call.key, op_text(call), call.start_ns,
      collective.state,          signature_of(at)};
  arrival.kind = hash_words(std::array<Word, 4>{arrival.signature, hash_text(arrival.op), at.line(),
                                                channel->members.size()});
  arrival.repetition = habits.repetitions[arrival.kind]++;
  const uint64_t place = mix(arrival.kind, arrival.repetition);
  arrival.route = mix(std::exchange(habits.last_place, place), place);
  ++followers_[arrival.route];
  if (channel->open.size() < kMaxMeetingsWithLines)
    arrival.lines = std::make_shared<const LinesRun>(rank.lines);
  rank.lines.clear();
  habits.last_line = 0;
  ++habits.epoch;

  if (number < channel->first_number) return;
  channel->open[number].push_back(std::move(arrival));
  gave_up_ = ++arrivals_ > kMaxOpenArrivals;
  close_if_complete(*channel, number);
}

std::pair<Channel*, uint64_t> CollectiveMatching::meeting_of(const CheckedCall& at,
                                                             const Collective& collective) {
  const int64_t rank = at.call().header().process.rank;
  const uint64_t group = collective.group_key();
  Membership& member = memberships_[mix(group, static_cast<uint64_t>(rank))];
  // gloo's own count includes sends and receives, which differ between ranks. So it serves only to
  // tell where a recording has joined the run.
  const bool joins =
      member.process != at.call().process_key() || collective.sequence < member.sequence;
  if (joins) member = {at.call().process_key(), member.generation + 1, 0, collective.sequence - 1};
  member.sequence = collective.sequence;

  uint64_t key = mix(group, member.generation);
  const bool transfer = is_transfer(at);
  const auto [from, to] =
      at.is(Trait::kSends) ? std::pair(rank, collective.peer) : std::pair(collective.peer, rank);
  if (transfer) {
    key = hash_words(std::array{key, static_cast<Word>(from), static_cast<Word>(to),
                                std::bit_cast<Word>(at.number("tag").value_or(0))});
  }
  const auto [found, added] = channels_.try_emplace(key);
  Channel& channel = found->second;
  if (added) {
    channel.group = collective.group;
    channel.point_to_point = transfer;
    channel.members = transfer ? std::vector{from, to} : collective.ranks();
    std::erase(channel.members, -1);
    std::ranges::sort(channel.members);
    channel.recorded_members = static_cast<size_t>(std::ranges::count_if(
        channel.members, [&](int64_t other) { return ranks_.contains(other); }));
  }
  if (transfer) {
    // Without their start, sends and receives cannot be paired.
    if (trimmed_) channel.first_number = UINT64_MAX;
    return {&channel, ++transfers_[key + static_cast<uint64_t>(rank)]};
  }
  const uint64_t number = ++member.collectives;
  if (joins && number > channel.first_number) {
    channel.first_number = number;
    while (!channel.open.empty() && channel.open.begin()->first < number) {
      arrivals_ -= channel.open.begin()->second.size();
      channel.open.erase(channel.open.begin());
    }
  }
  return {&channel, number};
}

void CollectiveMatching::close_if_complete(Channel& channel, uint64_t number) {
  Meeting& meeting = channel.open[number];
  if (meeting.size() < channel.recorded_members) return;
  using enum Collective::State;
  const auto in_state = [&](Collective::State state) {
    return static_cast<size_t>(std::ranges::count(meeting, state, &Arrival::state));
  };
  const bool lacks_member = channel.members.size() > meeting.size() || channel.members.size() == 1;
  const bool amiss = signatures_differ(meeting)
                         ? in_state(kCompleted) < meeting.size()
                         : lacks_member && in_state(kPending) + in_state(kFailed) != 0;
  if (amiss) return;
  arrivals_ -= meeting.size();
  const bool agree = std::ranges::all_of(meeting, [&](const Arrival& arrival) {
    return arrival.kind == meeting[0].kind && arrival.repetition == meeting[0].repetition;
  });
  // What follows a meeting that is amiss does not explain it.
  if (channel.open.begin()->first == number) {
    channel.has_agreed |= agree;
    if (agree) channel.parting.clear();
    if (!agree && channel.has_agreed && channel.parting.empty())
      channel.parting = std::move(meeting);
  }
  channel.open.erase(number);
}

}  // namespace torchtap::questions::check
