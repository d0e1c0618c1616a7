// CUDA, as far as torch has loaded it. The adapter links none of its libraries and includes none of
// its headers, so that it builds without a toolkit.
#pragma once

#include <c10/core/Stream.h>

#include "base/layers.h"

namespace torchtap::adapter {

// False under ROCm too, whose devices torch also calls "cuda".
bool has_cuda_driver();

// A function of the driver, or null.
void* cuda_driver_function(const char* name);

// The handle of the NVRTC that comes with torch, or null.
void* nvrtc_of_torch();

// The CUstream of a stream of a CUDA device.
void* cuda_stream_of(const c10::Stream& stream);

// Whether this thread's stream on the device is capturing a graph. Work that the recorder added
// would then become part of the program's graph, and waiting would end the capture.
bool is_capturing_graph(c10::Device device);

// While any thread captures a graph, CUDA answers an allocation or a query of an event on another
// thread by ending that capture with an error. Within this scope it does not.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(c10::DeviceType type) : cuda_(type == c10::kCUDA) { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange(); }

 private:
  void exchange();

  bool cuda_;
  int mode_ = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED, and meanwhile the thread's own mode.
};

}  // namespace torchtap::adapter
