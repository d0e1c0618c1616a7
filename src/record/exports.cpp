// The adapter's entry points. They are plain C, so that building it needs no Python headers.
#include <cstdint>
#include <exception>
#include <string>
#include <utility>

#include "record/observer.h"
#include "record/value_encoder.h"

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

// Records into the trace at `directory` or, if that is null, to `consumer`.
extern "C" [[gnu::visibility("default")]] const char* torchtap_start(
    const char* directory, const torchtap::LiveConsumer* consumer, const char* torch_version,
    bool inner, bool follow_forks, uint64_t* id) {
  return report_errors([&] {
    torchtap::RecordingOptions options;
    if (directory != nullptr) {
      options.directory = directory;
    } else {
      options.consumer = *consumer;
    }
    options.vocabulary = torchtap::vocabulary(torch_version);
    options.inner = inner;
    options.follow_forks = follow_forks;
    *id = torchtap::start_recording(std::move(options));
  });
}

extern "C" [[gnu::visibility("default")]] const char* torchtap_stop(uint64_t id) {
  return report_errors([&] { torchtap::stop_recording(id); });
}
