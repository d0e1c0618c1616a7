#pragma once

#include <cstddef>
#include <cstdint>

#include "base/varint.h"

namespace torchtap::format {

// Where the records of one stream go. One thread uses it at a time.
class Sink {
 public:
  // This much space is always available after any record, so that a close note can always be
  // written.
  static constexpr size_t kGuaranteedBytes = 64;

  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  // Ends the current segment, if there is one, and starts segment number `sequence`.
  virtual void open_segment(uint64_t sequence) = 0;

  // Space for one record of at most `bytes`. Throws if it cannot be allocated.
  virtual uint8_t* reserve(size_t bytes) = 0;

  // The guaranteed space, for the close note. It never throws.
  virtual uint8_t* reserve_last() = 0;

  // Publishes the record that was written from the reserved address up to `end`.
  virtual void commit(const uint8_t* end) = 0;

  // Publishes a record that is a single varint.
  virtual void put(uint64_t record) { commit(put_varint(reserve(kMaxVarintBytes), record)); }

  // Whether committed records are buffered in the process's memory, where a crash loses them.
  virtual bool buffered() const { return false; }

  // Writes buffered records to the OS. Throws if records no longer reach their destination.
  virtual void flush() {}

  // A cheap check that records still reach their destination, made at most once a millisecond.
  // Throws if they do not.
  virtual void check() {}

  // Whether the sink asks for a new segment.
  bool full() const { return full_; }

  void count_call() {
    if (call_count_ != nullptr) *call_count_ += uint64_t{1} << 32 | 1;
  }

 protected:
  bool full_ = false;
  uint64_t* call_count_ = nullptr;  // A CallCount, if the sink keeps one.
};

}  // namespace torchtap::format
