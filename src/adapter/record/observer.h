// The process's single observer of the dispatcher. It is registered only while a recording is
// active, and passes each event to the ThreadRecorder of the calling thread.
#pragma once

#include <cstdint>

#include "adapter/record/recording.h"

namespace torchtap::adapter {

// Records the calls of all threads from now on, and returns the recording's id. Recordings may
// overlap. Call this and stop_recording() without the GIL.
uint64_t start_recording(RecordingOptions options);

// Does nothing if the recording is not active. For `exception`, see Recording::write_exception().
void stop_recording(uint64_t id, CloseReason reason, std::string_view exception = {});

// Writes buffered calls to their files: see FileSink.
void flush_recordings();

// Writes the summaries that devices have finished, or with `waits`, all that they were asked for.
void collect_all_summaries(bool waits);

// Ends a step in all recordings.
void mark_step();

// Call it, with no lock held, after a recording's window has opened or closed. Operators are
// observed only while some window is open, so that other steps run at full speed.
void windows_changed();

// A ThreadRecorder is made at a thread's first use, and is never destroyed.
class ThreadRecorder;
ThreadRecorder& recorder_of_this_thread();
ThreadRecorder* recorder_of_this_thread_if_any();
std::vector<ThreadRecorder*> all_recorders();

}  // namespace torchtap::adapter
