#include "adapter/record/device_queue.h"

#include <ATen/ops/stack.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <utility>

#include "adapter/compat/graph_capture.h"
#include "adapter/device/device_scan.h"

namespace torchtap::adapter {

uint64_t DeviceQueue::add(const TensorMemory& memory, bool checks_alarm) {
  at::Tensor packed;
  try {
    if (is_capturing_graph(memory.device())) return 0;
    const QuietOperators quiet;
    packed = summarise_on_device(memory.alias());
  } catch (const c10::Error&) {
    return 0;  // The device does not support an operator, or is out of memory.
  }
  const std::scoped_lock lock(mutex_);
  pending_.push_back({std::move(packed), checks_alarm});
  size_ = pending_.size();
  return ++last_ticket_;
}

void DeviceQueue::flush(const Deliver& deliver) {
  const std::scoped_lock lock(mutex_);
  std::vector<c10::Device> devices;
  for (const Pending& pending : pending_) {
    const c10::Device device = pending.packed.device();
    if (std::ranges::find(devices, device) == devices.end()) devices.push_back(device);
  }
  if (devices.empty() || std::ranges::any_of(devices, is_capturing_graph)) return;
  const std::vector<Pending> batch = std::exchange(pending_, {});
  size_ = 0;

  const QuietOperators quiet;
  std::vector<Summary> summaries(batch.size());
  bool alarm = false;
  for (const c10::Device device : devices) {
    // The summaries were computed on whichever streams the program was using.
    if (!device.is_cpu()) {
      c10::impl::getDeviceGuardImpl(device.type())->synchronizeDevice(device.index());
    }
    std::vector<at::Tensor> rows;
    for (const Pending& pending : batch) {
      if (pending.packed.device() == device) rows.push_back(pending.packed);
    }
    const at::Tensor table = at::stack(rows).cpu();
    const int64_t* words = table.const_data_ptr<int64_t>();
    for (size_t index = 0; index < batch.size(); ++index) {
      if (batch[index].packed.device() != device) continue;
      const Summary& summary = summaries[index] = unpack_summary(words);
      words += kPackedSummaryWords;
      alarm |= batch[index].checks_alarm &&
               summary.nans + summary.positive_infs + summary.negative_infs != 0;
    }
  }
  deliver(last_ticket_ + 1 - batch.size(), summaries, alarm);
}

}  // namespace torchtap::adapter
