// The summaries that one thread has asked devices for. The program never waits for them within a
// step: the trace refers to each by a number, its *ticket*, and gets it once its stream has got
// there.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "adapter/device/accelerator.h"
#include "adapter/device/stream_mark.h"

namespace torchtap::adapter {

// Whether something outside the dispatcher has filled a storage from `empty`. The host cannot look,
// so the device hashes the storage when it is allocated and again when it is first used.
struct Filling {
  std::atomic<uint64_t> hash_when_allocated = 0;  // 0 until it is known.
  std::atomic<bool> filled = false;
};

// Consecutive summaries that have come back.
struct Delivery {
  uint64_t first_ticket = 0;
  std::vector<Summary> summaries;
  std::vector<uint64_t> filled;  // The tickets whose memory has turned out to be initialised.
  bool alarm = false;            // One that `checks_alarm` has a NaN or Inf.
};

class SummaryQueue {
 public:
  using Deliver = std::function<void(const Delivery&)>;

  struct Purpose {
    enum Kind : uint8_t { kTrace, kHashWhenAllocated, kHashWhenUsed };

    Kind kind = kTrace;
    bool checks_alarm = false;
    std::shared_ptr<Filling> filling{};
  };

  // For the owning thread. stage() returns the ticket, if the summary is for the trace. launch()
  // starts all that is staged, with one launch for each device: see Accelerator::start().
  uint64_t stage(ScanRequest request, Purpose purpose);
  void launch(uint64_t& suspect);
  bool has_staged() const { return !staged_.empty(); }
  uint64_t last_ticket() const { return last_ticket_; }
  // Whether it is time to collect.
  bool is_due() const { return due_.load(std::memory_order_relaxed); }
  void make_due() { due_.store(true, std::memory_order_relaxed); }
  // Waits for the summary of a recent ticket. None if it has failed.
  std::optional<Summary> await(uint64_t ticket);

  // For any thread. Delivers what has come back, or with `waits`, all that has been launched.
  void collect(bool waits, const Deliver& deliver);

 private:
  struct Pending {
    FutureSummary future;
    std::shared_ptr<StreamMark> mark;  // Null if there is nothing to wait for.
    Purpose purpose;
    uint64_t ticket = 0;
  };
  enum class Progress : uint8_t { kRunning, kDone, kFailed };

  void start(size_t first, size_t end, uint64_t& suspect);
  static Progress progress_of(const Pending& pending, const DeviceWait* wait);

  std::vector<ScanRequest> requests_;
  std::vector<Pending> staged_;
  std::vector<FutureSummary> futures_;
  uint64_t last_ticket_ = 0;
  size_t since_due_ = 0;
  std::atomic<bool> due_ = false;

  std::mutex mutex_;  // Its holder never waits for the GIL.
  std::deque<Pending> pending_;
  std::vector<FutureSummary> abandoned_;
  std::deque<std::pair<uint64_t, Summary>> delivered_;  // The latest, by ticket.
  // Moved along with each launch, until it is polled or the stream changes.
  std::shared_ptr<StreamMark> open_mark_;
};

}  // namespace torchtap::adapter
