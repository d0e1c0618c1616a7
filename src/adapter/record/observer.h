// The process's single observer of the dispatcher. It is registered only while a recording is
// active, and passes each event to the ThreadRecorder of the calling thread.
#pragma once

#include <cstdint>

#include "adapter/record/recording.h"

namespace torchtap::adapter {

// Records the calls of all threads from now on, and returns the recording's id. Recordings may
// overlap. Call this and stop_recording() without the GIL.
uint64_t start_recording(RecordingOptions options);

// Does nothing if the recording is not active.
void stop_recording(uint64_t id, CloseReason reason);

// Writes buffered calls to their files: see FileSink.
void flush_recordings();

// Ends a step in all recordings.
void mark_step();

}  // namespace torchtap::adapter
