// The entry points that sim.py calls. Those that can fail return the error's message, or null.

#include <c10/core/TensorImpl.h>

#include <algorithm>
#include <string>
#include <vector>

#include "counts.h"
#include "memory.h"
#include "registry.h"
#include "sim.h"
#include "streams.h"

namespace sim {
namespace {

// Valid until the thread's next call.
const char* to_python(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

template <typename Action>
const char* error_of(const Action& action) {
  try {
    action();
    return nullptr;
  } catch (const c10::Error& error) {
    return to_python(error.what_without_backtrace());
  }
}

void write_floats(c10::TensorImpl& tensor, int64_t offset, std::vector<float> values) {
  TORCH_CHECK(tensor.device_type() == kDeviceType && tensor.dtype() == at::kFloat,
              "sim.write takes a float32 tensor on sim");
  const int64_t start = tensor.storage_offset() + offset;
  TORCH_CHECK(start >= 0 && (start + values.size()) * sizeof(float) <= tensor.storage().nbytes(),
              "sim.write of ", values.size(), " values at ", offset, " leaves the storage");
  float* const address = static_cast<float*>(tensor.mutable_data()) + offset;
  launch("sim::write", [address, values = std::move(values)] {
    std::ranges::copy(values, static_cast<float*>(backing(address)));
  });
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* sim_register() {
  return error_of([] {
    register_runtime();
    register_summaries();
    register_lacking_operators();
    register_tensor_operators();
    register_copies();
    register_composites();
    register_cpu_kernels();
    register_autocast();
  });
}

const char* sim_write(c10::TensorImpl* tensor, int64_t offset, const float* values, int64_t size) {
  return error_of([&] { write_floats(*tensor, offset, {values, values + size}); });
}

const char* sim_synchronize() { return error_of(wait_for_all_streams); }
const char* sim_counts() { return to_python(format_counts()); }
void sim_reset_counts() { reset_counts(); }
void sim_add_hold() { add_hold(); }
void sim_remove_hold() { remove_hold(); }
void sim_drain() { drain(); }
int64_t sim_current_stream() { return current_stream(); }
void sim_set_capturing(int64_t stream, bool capturing) { set_capturing(stream, capturing); }
}
#pragma GCC visibility pop

}  // namespace sim
