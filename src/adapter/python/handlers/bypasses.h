// A Python override, with the kernels that notice when a call goes around it.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "torchtap/kernels.h"

namespace torchtap::adapter {

class WatchedOverride {
 public:
  WatchedOverride(std::string_view op, c10::DispatchKey key, Handler handler);

 private:
  std::shared_ptr<void> listed_;
  std::vector<Override> kernels_;
};

// Call with +1 before this thread runs code that Inductor compiled, and with -1 after it.
void count_inductor_run(int change);

}  // namespace torchtap::adapter
