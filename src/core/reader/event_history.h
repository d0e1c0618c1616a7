// The records of a segment's recent events, for the repeats that refer to them. See Note [Repeats].
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/error.h"
#include "format/format.h"

namespace torchtap::reader {

class EventHistory {
 public:
  using Bytes = std::span<const uint8_t>;

  // A record that belongs to the next event.
  void add_before(Bytes record) {
    bytes_.insert(bytes_.end(), record.begin(), record.end());
    last_is_open_ = false;
  }

  // The begin or end record of that event.
  void add_event(Bytes record) {
    add_before(record);
    push({next_start_, bytes_.size()});
    last_is_open_ = true;
  }

  // A record that belongs to the event that it follows.
  void add_after(Bytes record) {
    if (!last_is_open_) throw Damage("a name is far from its call");
    bytes_.insert(bytes_.end(), record.begin(), record.end());
    next_start_ = events_[(count_ - 1) % kMaxPeriod].end = bytes_.size();
  }

  void set_period(uint64_t period) { period_ = period; }

  // Counts the event a period back as the next one too. Its records are valid until one is added.
  Bytes repeat() {
    if (period_ == 0 || period_ > events_.size()) throw Damage("a repeat refers to no event");
    const Extent event = events_[(count_ - period_) % kMaxPeriod];
    if (event.end - event.start > kMaxRepeatedBytes) throw Damage("a repeated event is too large");
    push(event);
    last_is_open_ = false;
    return Bytes(bytes_).subspan(event.start, event.end - event.start);
  }

  void clear() { *this = {}; }

 private:
  struct Extent {
    size_t start;
    size_t end;
  };

  void push(Extent event) {
    if (events_.size() < kMaxPeriod) {
      events_.push_back(event);
    } else {
      events_[count_ % kMaxPeriod] = event;
    }
    ++count_;
    next_start_ = bytes_.size();
  }

  std::vector<uint8_t> bytes_;  // Of all events that the segment has in full.
  std::vector<Extent> events_;  // A ring.
  uint64_t count_ = 0;
  uint64_t period_ = 0;
  size_t next_start_ = 0;
  bool last_is_open_ = false;
};

}  // namespace torchtap::reader
