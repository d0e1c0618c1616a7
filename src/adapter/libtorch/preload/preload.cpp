// The library that `torchtap run` preloads into a libtorch program. It records from before main()
// until the program exits.
#include <torch/csrc/api/include/torch/version.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string>
#include <utility>

#include "adapter/record/observer.h"
#include "adapter/record/value_encoder.h"

namespace torchtap::adapter {
namespace {

// python/torchtap/_launch/native.py sets these variables. They are removed so that the program and
// its children do not see them.
std::string take_setting(const std::string& name) {
  const std::string variable = "TORCHTAP_PRELOAD_" + name;
  const char* found = std::getenv(variable.c_str());
  std::string value = found != nullptr ? found : "";
  ::unsetenv(variable.c_str());
  return value;
}

class PreloadedRecording {
 public:
  PreloadedRecording() noexcept {
    // The self-test loads it without one.
    if (std::getenv("TORCHTAP_PRELOAD_TRACE") == nullptr) return;
    try {
      const std::string others = take_setting("OTHERS");
      others.empty() ? ::unsetenv("LD_PRELOAD") : ::setenv("LD_PRELOAD", others.c_str(), 1);
      RecordingOptions options;
      options.directory = take_setting("TRACE");
      options.vocabulary = vocabulary(TORCH_VERSION);
      options.recorded = (take_setting("VALUES") == "1" ? kRecordedValues : 0) |
                         (take_setting("INNER") == "1" ? kRecordedInner : 0) |
                         (take_setting("REPLAYABLE") == "1" ? kRecordedReplay : 0) |
                         (take_setting("MEMORY") == "1" ? kRecordedMemory : 0);
      options.max_bytes = std::stoull(take_setting("MAX_BYTES"));
      options.capture = CaptureOptions::parse(take_setting("CAPTURE"),
                                              std::stoull(take_setting("CAPTURE_BYTES")));
      options.follow_forks = true;
      id_ = start_recording(std::move(options));
    } catch (const std::exception& error) {
      std::fprintf(stderr, "torchtap: warning: cannot record: %s\n", error.what());
    }
  }
  PreloadedRecording(const PreloadedRecording&) = delete;
  PreloadedRecording& operator=(const PreloadedRecording&) = delete;
  ~PreloadedRecording() {
    if (id_ != 0) stop_recording(id_, CloseReason::kStopped);
  }

 private:
  uint64_t id_ = 0;
};

const PreloadedRecording preloaded_recording;

}  // namespace
}  // namespace torchtap::adapter
