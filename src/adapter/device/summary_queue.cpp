#include "adapter/device/summary_queue.h"

#include <algorithm>
#include <utility>

#include "format/tensor_values.h"

namespace torchtap::adapter {
namespace {

// A process that is killed loses the summaries that have not been collected, and a poll costs about
// as much as a launch.
constexpr size_t kSummariesBetweenPolls = 64;
constexpr size_t kMaxDelivery = kLiveTickets / 16;

}  // namespace

uint64_t SummaryQueue::stage(ScanRequest request, Purpose purpose) {
  const uint64_t ticket = purpose.kind == Purpose::kTrace ? ++last_ticket_ : 0;
  requests_.push_back(std::move(request));
  staged_.push_back({{}, nullptr, std::move(purpose), ticket});
  return ticket;
}

void SummaryQueue::launch(uint64_t& suspect) {
  if (staged_.empty()) return;
  for (size_t first = 0, end = 0; first < staged_.size(); first = end) {
    const c10::Device device = requests_[first].memory.device();
    while (end < staged_.size() && requests_[end].memory.device() == device) ++end;
    try {
      if (!is_capturing_graph(device)) start(first, end, suspect);
    } catch (const std::exception& error) {
      warn_of_device(device, kUnchecked, error);
    }
  }
  since_due_ += staged_.size();
  if (since_due_ >= kSummariesBetweenPolls) {
    since_due_ = 0;
    make_due();
  }
  requests_.clear();
  staged_.clear();
}

void SummaryQueue::start(size_t first, size_t end, uint64_t& suspect) {
  const c10::Device device = requests_[first].memory.device();
  futures_.assign(end - first, {});
  Accelerator::of(device).start(std::span(requests_).subspan(first, end - first), futures_,
                                suspect);
  const bool queued = std::ranges::any_of(futures_, [](const auto& one) { return !!one.place; });
  if (!queued) make_due();

  const std::scoped_lock lock(mutex_);
  if (queued) {
    const c10::Stream stream = StreamMark::current_stream(device);
    if (!open_mark_ || open_mark_->stream() != stream) {
      open_mark_ = std::make_shared<StreamMark>(stream);
    }
    open_mark_->move_to_end();
  }
  for (size_t index = first; index < end; ++index) {
    Pending& pending = pending_.emplace_back(std::move(staged_[index]));
    pending.future = std::move(futures_[index - first]);
    if (queued) pending.mark = open_mark_;
  }
}

// With `wait`, it is not running afterwards.
SummaryQueue::Progress SummaryQueue::progress_of(const Pending& pending, const DeviceWait* wait) {
  try {
    while (pending.mark && !pending.mark->reached()) {
      if (wait == nullptr) return Progress::kRunning;
      if (!wait->pause()) throw DeviceWait::timeout();
    }
    return Progress::kDone;
  } catch (const std::exception& error) {
    warn_of_device(pending.mark->stream().device(), kUnchecked, error);
    return Progress::kFailed;
  }
}

std::optional<Summary> SummaryQueue::await(uint64_t ticket) {
  const std::scoped_lock lock(mutex_);
  // Another thread may have collected it.
  using Delivered = std::pair<uint64_t, Summary>;
  const auto known = std::ranges::lower_bound(delivered_, ticket, {}, &Delivered::first);
  if (known != delivered_.end()) {
    return known->first == ticket ? std::optional(known->second) : std::nullopt;
  }
  const auto found = std::find_if(pending_.rbegin(), pending_.rend(),
                                  [&](const Pending& pending) { return pending.ticket == ticket; });
  const DeviceWait wait;
  if (found == pending_.rend() || progress_of(*found, &wait) != Progress::kDone) return {};
  return found->future.read();
}

void SummaryQueue::collect(bool waits, const Deliver& deliver) {
  due_.store(false, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  open_mark_.reset();
  Delivery delivery;
  const auto send = [&] {
    if (!delivery.summaries.empty()) deliver(std::exchange(delivery, {}));
  };
  DeviceWait wait;
  std::shared_ptr<StreamMark> mark;
  for (Progress progress = Progress::kDone; !pending_.empty(); pending_.pop_front()) {
    Pending& pending = pending_.front();
    if (pending.mark != mark) {
      mark = pending.mark;
      progress = progress_of(pending, waits ? &wait : nullptr);
      if (progress == Progress::kRunning) break;
      if (progress == Progress::kDone) wait = {};
    }
    // What the fused kernel wrote before a device-side assert shows where the bad value came from.
    const std::optional<Summary> summary =
        progress == Progress::kDone || pending.future.sealed != 0 || !pending.future.place
            ? pending.future.read()
            : std::nullopt;
    if (!summary) {
      // The device may yet write there, so the memory must not be reused.
      if (pending.future.place) abandoned_.push_back(std::move(pending.future));
      continue;
    }

    const auto& [kind, checks_alarm, filling] = pending.purpose;
    if (kind == Purpose::kHashWhenAllocated) {
      filling->hash_when_allocated = summary->hash | 1;
    } else if (kind == Purpose::kHashWhenUsed) {
      const uint64_t before = filling->hash_when_allocated;
      if (before != 0 && before != (summary->hash | 1)) filling->filled = true;
    } else {
      const size_t count = delivery.summaries.size();
      if (pending.ticket != delivery.first_ticket + count || count == kMaxDelivery) send();
      if (delivery.summaries.empty()) delivery.first_ticket = pending.ticket;
      delivery.summaries.push_back(*summary);
      if (delivered_.size() == kMaxDelivery) delivered_.pop_front();
      delivered_.emplace_back(pending.ticket, *summary);
      if (filling && filling->filled) delivery.filled.push_back(pending.ticket);
      delivery.alarm |=
          checks_alarm && summary->nans + summary->positive_infs + summary->negative_infs != 0;
    }
  }
  send();
}

}  // namespace torchtap::adapter
