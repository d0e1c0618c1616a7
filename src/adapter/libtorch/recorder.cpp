#include "torchtap/recorder.h"

#include <torch/csrc/api/include/torch/version.h>

#include <exception>
#include <filesystem>
#include <utility>

#include "adapter/record/observer.h"
#include "adapter/record/value_encoder.h"
#include "format/directory/creation.h"

namespace torchtap {

using namespace adapter;

Recorder::Recorder(const std::string& path, RecorderOptions options)
    : exceptions_(std::uncaught_exceptions()) {
  constexpr uint64_t kMinBudgetBytes = 1'000'000;
  TORCH_CHECK_VALUE(options.max_bytes == 0 || options.max_bytes >= kMinBudgetBytes,
                    "Recorder: ", options.max_bytes,
                    " bytes are too small a budget; give at least 1 MB");
  create_trace(path, options.force, "RecorderOptions::force");
  RecordingOptions chosen;
  chosen.directory = std::filesystem::absolute(path);
  chosen.vocabulary = vocabulary(TORCH_VERSION);
  chosen.recorded = (options.values ? kRecordedValues : 0) | (options.inner ? kRecordedInner : 0) |
                    (options.replayable ? kRecordedReplay : 0) |
                    (options.memory ? kRecordedMemory : 0);
  chosen.max_bytes = options.max_bytes;
  id_ = start_recording(std::move(chosen));
}

Recorder::~Recorder() {
  const bool unwinding = std::uncaught_exceptions() > exceptions_;
  stop_recording(id_, unwinding ? CloseReason::kException : CloseReason::kStopped);
}

void Recorder::step() { mark_step(); }

}  // namespace torchtap
