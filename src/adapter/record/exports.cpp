// The adapter's entry points. They are plain C, and are called without the GIL.
#include <cstdint>
#include <exception>
#include <string>
#include <utility>

#include "adapter/compat/cuda_driver.h"
#include "adapter/nvrtc/cuda_compiler.h"
#include "adapter/record/observer.h"
#include "adapter/record/program.h"
#include "adapter/record/value_encoder.h"

using namespace torchtap::adapter;

namespace {

// Runs `action`, and returns null or the message of what it threw.
template <typename Action>
const char* report_errors(const Action& action) {
  thread_local std::string message;
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace

// python/torchtap/_adapter/recorder.py repeats this layout.
struct TorchtapOptions {
  const char* directory;  // If null, the records go to `consumer`.
  const LiveConsumer* consumer;
  const char* torch_version;
  const char* capture;  // The values of --capture, one per line.
  const char* steps_text;
  const StepWindow* steps;
  uint64_t step_count;
  uint64_t capture_bytes;
  uint64_t max_bytes;
  bool values;
  bool stacks;
  bool inner;
  bool stop_on_nan;
  bool follow_forks;
  bool replayable;
  bool memory;
};

extern "C" [[gnu::visibility("default")]] const char* torchtap_start(const TorchtapOptions* given,
                                                                     uint64_t* id) {
  return report_errors([&] {
    RecordingOptions options;
    if (given->directory != nullptr) {
      options.directory = given->directory;
    } else {
      options.consumer = *given->consumer;
    }
    options.vocabulary = vocabulary(given->torch_version);
    options.recorded = (given->values ? kRecordedValues : 0) |
                       (given->stacks ? kRecordedStacks : 0) | (given->inner ? kRecordedInner : 0);
    if (given->replayable) options.recorded |= kRecordedReplay;
    if (given->memory) options.recorded |= kRecordedMemory;
    if (Program::instance != nullptr) options.recorded |= kRecordedProgram;
    options.steps = {{given->steps, given->steps + given->step_count}, given->steps_text};
    options.max_bytes = given->max_bytes;
    options.capture = CaptureOptions::parse(given->capture, given->capture_bytes);
    options.stop_on_nan = given->stop_on_nan;
    options.follow_forks = given->follow_forks;
    *id = start_recording(std::move(options));
  });
}

extern "C" [[gnu::visibility("default")]] const char* torchtap_stop(uint64_t id, bool died,
                                                                    const char* exception,
                                                                    size_t exception_bytes) {
  return report_errors([&] {
    stop_recording(id, died ? CloseReason::kException : CloseReason::kStopped,
                   {exception, exception_bytes});
  });
}

extern "C" [[gnu::visibility("default")]] void torchtap_set_kernel_cache(const char* folder) {
  set_kernel_cache(folder);
}

// Compiles the fused kernel without a GPU. `nvrtc` is a handle from dlopen(), or null for torch's.
extern "C" [[gnu::visibility("default")]] const char* torchtap_compile_kernel(void* nvrtc,
                                                                              int capability,
                                                                              size_t* bytes) {
  return report_errors([&] {
    *bytes = compile_fused_kernel(nvrtc != nullptr ? nvrtc : nvrtc_of_torch(), capability).size();
  });
}

extern "C" [[gnu::visibility("default")]] void torchtap_step() { mark_step(); }

extern "C" [[gnu::visibility("default")]] void torchtap_flush() { flush_recordings(); }
