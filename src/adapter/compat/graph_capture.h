#pragma once

#include <c10/core/Device.h>

#include "base/layers.h"

namespace torchtap::adapter {

// Whether this thread's stream on the device is capturing a CUDA graph. Work that the recorder
// added would then become part of the program's graph, and waiting would end the capture.
bool is_capturing_graph(c10::Device device);

}  // namespace torchtap::adapter
