#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "base/layers.h"

namespace torchtap::base {

// For a lock that is almost never contended. Unlike std::mutex, it unlocks with a plain store, and
// a forked child may unlock it on behalf of a thread that the child does not have.
class SpinLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      wait();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  // Most holders are done within a microsecond, and the shortest sleep takes fifty.
  [[gnu::noinline]] void wait() {
    constexpr int kSpins = 2000;
    while (held_.exchange(true, std::memory_order_acquire)) {
      int spins = 0;
      while (spins < kSpins && held_.load(std::memory_order_relaxed)) ++spins;
      if (spins < kSpins) continue;
      std::this_thread::sleep_for(std::chrono::microseconds(1));
    }
  }

  std::atomic<bool> held_ = false;
};

}  // namespace torchtap::base
