// The process's one observer of the dispatcher. It is attached only while a recording is on.
#pragma once

#include <cstdint>

#include "adapter/record/recording.h"

namespace torchtap::adapter {

// Records the calls of all threads from now on. Recordings may overlap. Call both functions without
// the GIL.
uint64_t start_recording(RecordingOptions options);

// Does nothing if the recording is not on.
void stop_recording(uint64_t id, CloseReason reason);

// Puts the calls that wait in memory into their files: see FileSink.
void flush_recordings();

// Ends a step in all recordings.
void mark_step();

}  // namespace torchtap::adapter
