#include "adapter/record/arrivals.h"

#include <ATen/Context.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

namespace torchtap::adapter {
namespace {

struct CopyInFlight {
  Arrival arrival;
  StreamMark mark;
};

struct CopiesInFlight {
  // The list is given back to the caller, who drops it without the lock: see TensorMemory.
  std::list<CopyInFlight> take_landed() {
    std::list<CopyInFlight> landed;
    std::vector<c10::Stream> busy;  // Copies land in the order of their stream.
    for (auto next = copies.begin(); next != copies.end();) {
      const auto copy = next++;
      if (std::ranges::count(busy, copy->mark.stream()) != 0) continue;
      if (has_landed(*copy)) {
        landed.splice(landed.end(), copies, copy);
      } else {
        busy.push_back(copy->mark.stream());
      }
    }
    any_arrivals = !copies.empty();
    return landed;
  }

  static bool has_landed(const CopyInFlight& copy) {
    try {
      return copy.mark.reached();
    } catch (const c10::Error&) {
      return true;  // The device has failed, so the memory stays as it is.
    }
  }

  std::mutex mutex;
  std::list<CopyInFlight> copies;
  const pid_t owner = ::getpid();
};

CopiesInFlight& copies_in_flight() {
  static auto* const copies = new CopiesInFlight();
  return *copies;
}

}  // namespace

void expect_arrival(Arrival arrival, c10::Device source) {
  std::list<CopyInFlight> added;
  try {
    // CUDA finishes a copy to pageable memory before it returns.
    if (is_capturing_graph(source) ||
        (source.is_cuda() &&
         !at::globalContext().isPinnedPtr(arrival.destination.data(), c10::kCUDA))) {
      return;
    }
    added.push_back({std::move(arrival), StreamMark(StreamMark::current_stream(source))});
    added.back().mark.move_to_end();
    if (added.back().mark.reached()) return;
  } catch (const c10::Error&) {
    return;  // A backend without events has no way to copy later.
  }
  CopiesInFlight& all = copies_in_flight();
  std::list<CopyInFlight> landed;
  const std::scoped_lock lock(all.mutex);
  all.copies.splice(all.copies.end(), added);
  landed = all.take_landed();
}

std::optional<Arrival> find_arrival(const TensorMemory& memory) {
  CopiesInFlight& all = copies_in_flight();
  // A forked child must not touch the device.
  if (all.owner != ::getpid()) return std::nullopt;
  std::list<CopyInFlight> landed;
  const std::scoped_lock lock(all.mutex);
  landed = all.take_landed();
  const auto overlaps = [&](const CopyInFlight& copy) {
    const TensorMemory& destination = copy.arrival.destination;
    return &destination.storage() == &memory.storage() && destination.readable() &&
           destination.data() < memory.data() + memory.extent_bytes() &&
           memory.data() < destination.data() + destination.extent_bytes();
  };
  const auto found = std::find_if(all.copies.rbegin(), all.copies.rend(), overlaps);
  return found != all.copies.rend() ? std::optional(found->arrival) : std::nullopt;
}

}  // namespace torchtap::adapter
