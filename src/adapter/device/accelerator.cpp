#include "adapter/device/accelerator.h"

#include <ATen/ops/from_blob.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <set>
#include <string>
#include <utility>

#include "adapter/device/device_check.h"
#include "adapter/device/operator_scan.h"
#include "adapter/device/stream_mark.h"

namespace torchtap::adapter {
namespace {

constexpr std::string_view kCopiedToHost = "are copied to the host to be summarised, which is slow";

Accelerator* choose_method(c10::Device device) {
  try {
    auto launcher = launcher_for(device);
    const auto method = launcher ? Accelerator::Method::kFused : Accelerator::Method::kOperators;
    // Never freed: after a failure the device may still be writing to its memory.
    auto* accelerator = new Accelerator(device, method, std::move(launcher));
    check_summaries(*accelerator);
    return accelerator;
  } catch (const std::exception& error) {
    warn_of_device(device, kCopiedToHost, error);
    return new Accelerator(device, Accelerator::Method::kHost, nullptr);
  }
}

}  // namespace

void warn_of_device(c10::Device device, std::string_view consequence, const std::exception& cause) {
  static auto* const mutex = new std::mutex();
  static auto* const printed = new std::set<std::string>();
  const std::string subject = "tensors on " + device.str() + " " + std::string(consequence);
  if (const std::scoped_lock lock(*mutex); !printed->insert(subject).second) return;
  // torch's messages go on with advice for other readers, and a backtrace.
  std::string reason = cause.what();
  reason.resize(std::min({reason.size(), reason.find('\n'), reason.find(". This could be")}));
  ::dprintf(STDERR_FILENO, "torchtap: warning: %s: %s\n", subject.c_str(), reason.c_str());
}

std::optional<Summary> FutureSummary::read() const {
  if (!place) return known;
  if (sealed == 0) return unpack_summary(reinterpret_cast<const int64_t*>(place.get()));
  return fused::read_results({reinterpret_cast<const fused::Result*>(place.get()), sealed});
}

// No lock is held during the check, because a backend's operators may wait for the GIL. Two threads
// may therefore both check, and the first to finish wins.
Accelerator& Accelerator::of(c10::Device device) {
  constexpr size_t kIndices = 256;
  static constinit std::array<std::atomic<Accelerator*>,
                              c10::COMPILE_TIME_MAX_DEVICE_TYPES * kIndices>
      all{};
  std::atomic<Accelerator*>& slot =
      all[static_cast<size_t>(device.type()) * kIndices + static_cast<uint8_t>(device.index())];
  if (Accelerator* known = slot.load(); known == nullptr) {
    slot.compare_exchange_strong(known, choose_method(device));
  }
  return *slot.load();
}

Accelerator::Accelerator(c10::Device device, Method method, std::unique_ptr<Launcher> launcher)
    : device_(device), method_(method), launcher_(std::move(launcher)), slab_([this](size_t bytes) {
        return launcher_ ? launcher_->allocate_pinned(bytes) : allocate_on_host(bytes, device_);
      }) {}

void Accelerator::start(std::span<const ScanRequest> requests, std::span<FutureSummary> futures,
                        uint64_t& suspect) {
  std::optional<std::runtime_error> failure;
  try {
    if (method_ != Method::kHost) return start_on_device(requests, futures, suspect);
  } catch (const std::exception& error) {
    failure.emplace(error.what());
  }
  for (size_t index = 0; index < requests.size(); ++index) {
    try {
      if (futures[index].place) continue;
      futures[index].known = requests[index].memory.scan_copy();
      if (failure) warn_of_device(device_, kCopiedToHost, *failure);
    } catch (const std::exception& error) {
      warn_of_device(device_, kUnchecked, error);
    }
  }
}

void Accelerator::start_on_device(std::span<const ScanRequest> requests,
                                  std::span<FutureSummary> futures, uint64_t& suspect) {
  if (method_ == Method::kFused) return launch(requests, futures, suspect);
  const QuietOperators quiet;
  for (size_t index = 0; index < requests.size(); ++index) {
    const at::Tensor words = summarise_with_operators(requests[index].memory.alias());
    std::shared_ptr<std::byte> place = slab_.take(words.nbytes());
    at::from_blob(place.get(), words.sizes(), c10::kLong).copy_(words, true);
    futures[index].place = std::move(place);
  }
}

void Accelerator::launch(std::span<const ScanRequest> requests, std::span<FutureSummary> futures,
                         uint64_t& suspect) {
  const c10::Stream stream = StreamMark::current_stream(device_);
  fused::Planner& planner = planner_of(stream);
  const std::scoped_lock lock(mutex_);
  try {
    for (size_t index = 0; index < requests.size(); ++index) {
      const StridedView view = requests[index].memory.view();
      const size_t results = fused::results_for(view);
      std::shared_ptr<std::byte> place = slab_.take(results * sizeof(fused::Result));
      planner.add(view, reinterpret_cast<fused::Result*>(place.get()), requests[index].options);
      futures[index] = {std::nullopt, std::move(place), nullptr, static_cast<uint8_t>(results)};
    }
    const size_t bytes = planner.table_bytes();
    const std::shared_ptr<std::byte> table = bytes != 0 ? slab_.take(bytes) : nullptr;
    futures.front().table = table;
    const fused::Launch& planned = planner.finish({table.get(), bytes}, suspect);
    launcher_->launch(planned, stream);
    if (std::ranges::any_of(requests, [](const auto& one) { return one.options.reports; })) {
      suspect = planned.number;
    }
  } catch (...) {
    planner.abandon();
    std::ranges::fill(futures, FutureSummary());
    throw;
  }
}

fused::Planner& Accelerator::planner_of(c10::Stream stream) {
  std::unique_lock lock(mutex_);
  if (const auto known = planners_.find(stream.id()); known != planners_.end()) {
    return known->second;
  }
  lock.unlock();
  fused::Workspace* workspace = launcher_->allocate_workspace(stream);
  lock.lock();
  return planners_.try_emplace(stream.id(), workspace).first->second;
}

}  // namespace torchtap::adapter
