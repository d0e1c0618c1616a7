#pragma once

#include <cstddef>
#include <cstdint>

#include "base/layers.h"

namespace torchtap::format {

// Where the records of one stream go. One thread uses it at a time.
class Sink {
 public:
  // This much can be reserved without failing after any other record: room for a close note.
  static constexpr size_t kGuaranteedBytes = 64;

  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  // Ends the current segment, if there is one, and starts segment number `sequence`.
  virtual void open_segment(uint64_t sequence) = 0;

  // Room for one record of at most `bytes`. Throws if there is none to be had.
  virtual uint8_t* reserve(size_t bytes) = 0;

  // The room of kGuaranteedBytes.
  virtual uint8_t* reserve_last() = 0;

  // Publishes the record that was written from the reserved address up to `end`.
  virtual void commit(const uint8_t* end) = 0;

  // Whether committed records wait in the process's memory, where a crash loses them.
  virtual bool buffered() const { return false; }

  // Hands what waits to the OS. Throws if the records no longer reach their destination.
  virtual void flush() {}

  // A quick look at the destination, before a record and at most once a millisecond. May throw.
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
