#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <chrono>
#include <stdexcept>
#include <thread>

#include "adapter/compat/cuda_driver.h"

namespace torchtap::adapter {

// An event: a point in a stream, which the device reaches when the work before it is done. The
// methods throw if the device has failed or has no events.
class StreamMark {
 public:
  static c10::Stream current_stream(c10::Device device) {
    return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  }

  explicit StreamMark(c10::Stream stream) : stream_(stream), event_(stream.device_type()) {}

  c10::Stream stream() const { return stream_; }
  void move_to_end() { event_.record(stream_); }

  bool reached() const {
    const RelaxedCapture relaxed(stream_.device_type());
    return event_.query();
  }

 private:
  c10::Stream stream_;
  c10::Event event_;
};

// Polls rather than blocks, to be able to give up: a stream can be stuck behind a collective that
// never completes, in a program that would have ended all the same.
class DeviceWait {
 public:
  static constexpr std::chrono::seconds kPatience{60};

  // Call it between two polls. Returns false once the time is up.
  bool pause() const {
    const auto waited = std::chrono::steady_clock::now() - start_;
    if (waited < std::chrono::milliseconds(2)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return waited < kPatience;
  }

  static std::runtime_error timeout() {
    return std::runtime_error("the device has made no progress for a minute");
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace torchtap::adapter
