#include "adapter/device/device_check.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

#include "adapter/device/stream_mark.h"

namespace torchtap::adapter {
namespace device_check {
namespace {

// Enough for several blocks of the fused kernel, and for a memo.
constexpr int64_t kFloats = fused::Planner::kMinMemoBytes / sizeof(float) + 1000;

struct Sample {
  c10::ScalarType type;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  bool conjugate = false;
};

// More than fit a launch's parameters, so that the table of jobs is checked too.
std::vector<Sample> samples() {
  return {{c10::kFloat, {kFloats}, {1}},
          {c10::kFloat, {}, {}, 9},
          {c10::kFloat, {5, 40, 3}, {0, 7, 2}, 1},
          {c10::kBFloat16, {96, 50}, {1, 96}},
          {c10::kHalf, {333}, {1}, 3},
          {c10::kDouble, {70}, {1}},
          {c10::kComplexFloat, {50}, {1}, 0, true},
          {c10::kLong, {70}, {1}},
          {c10::kChar, {100}, {1}},
          {c10::kBool, {100}, {1}}};
}

std::vector<float> sample_data() {
  std::vector<float> data(kFloats);
  for (size_t index = 0; index < data.size(); ++index) {
    data[index] = static_cast<float>(stir(stir((index + 1) * kKeyStep)) % 100'003) / 997 - 40;
  }
  data[3] = std::numeric_limits<float>::quiet_NaN();
  data[15] = data[2000] = std::numeric_limits<float>::infinity();
  data[data.size() - 2] = -data[15];
  return data;
}

TensorMemory view_of(const at::Tensor& bytes, const Sample& sample) {
  const at::Tensor view = tensor_on(*bytes.storage().unsafeGetStorageImpl(), sample.type);
  view.unsafeGetTensorImpl()->set_sizes_and_strides(sample.sizes, sample.strides, sample.offset);
  view._set_conj(sample.conjugate);
  if (auto memory = TensorMemory::of(*view.unsafeGetTensorImpl())) return *std::move(memory);
  throw std::runtime_error("the device's tensors have no memory to read");
}

// The name of a field that differs, or null.
const char* difference(const Summary& found, const Summary& truth, uint64_t count) {
  if (found.hash != truth.hash) return "hash";
  if (found.nans != truth.nans || found.positive_infs != truth.positive_infs ||
      found.negative_infs != truth.negative_infs) {
    return "count of NaNs or infinities";
  }
  if (found.min != truth.min || found.max != truth.max) return "range";
  constexpr double kRounding = 1e-5;
  const double scale = std::sqrt(truth.sum_of_squares) * std::sqrt(static_cast<double>(count));
  const auto near = [](double left, double right, double size) {
    return left == right || std::fabs(left - right) <= kRounding * size;
  };
  const bool sums_agree = near(found.sum, truth.sum, scale) &&
                          near(found.weighted_sum, truth.weighted_sum, scale) &&
                          near(found.sum_of_squares, truth.sum_of_squares, truth.sum_of_squares);
  return sums_agree ? nullptr : "sum";
}

}  // namespace
}  // namespace device_check

void check_summaries(Accelerator& accelerator) {
  using namespace device_check;
  const QuietOperators quiet;
  std::vector<float> data = sample_data();
  const at::Tensor on_host = at::from_blob(data.data(), {kFloats}, c10::kFloat);
  const at::Tensor on_device = at::empty({kFloats}, on_host.options().device(accelerator.device()));
  const std::vector<Sample> all = samples();
  std::vector<ScanRequest> requests;
  requests.reserve(all.size());
  for (const Sample& sample : all) requests.push_back({view_of(on_device, sample), {1, true}});

  // The first tensor is then summarised alone: from its memo, and after a change behind that memo.
  for (const int round : {0, 1, 2}) {
    if (round == 2) std::ranges::reverse(data);
    if (round != 1) on_device.copy_(on_host);
    std::vector<FutureSummary> futures(round == 0 ? requests.size() : 1);
    uint64_t suspect = kNoSuspect;
    accelerator.start_on_device(std::span(requests).first(futures.size()), futures, suspect);
    StreamMark mark(StreamMark::current_stream(accelerator.device()));
    mark.move_to_end();
    for (const DeviceWait wait; !mark.reached();) {
      if (!wait.pause()) throw DeviceWait::timeout();
    }
    for (size_t index = 0; index < futures.size(); ++index) {
      const TensorMemory truth = view_of(on_host, all[index]);
      const std::optional<Summary> found = futures[index].read();
      if (const char* field = found ? difference(*found, truth.scan(), truth.count()) : "summary") {
        throw std::runtime_error(c10::str("the device gives another ", field, " than the host for ",
                                          "a test tensor of type ", all[index].type));
      }
    }
  }
}

}  // namespace torchtap::adapter
