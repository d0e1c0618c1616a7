// Streams: queues of work, each with a thread of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace sim {

// 0 is the default stream.
using StreamId = int64_t;

// A point in a stream's queue, which the stream reaches when all the work before it has run.
struct Mark {
  StreamId stream = 0;
  uint64_t position = 0;
};

// Of the calling thread.
StreamId& current_stream();
// As on CUDA, new streams come from a pool in turn.
StreamId next_pooled_stream();

// Queues work on the current stream without counting it. The name is for an error message.
Mark enqueue(std::string_view name, std::function<void()> work);
Mark end_of(StreamId stream);
bool is_reached(Mark mark);
// Work that is queued on the stream from now on starts once the mark is reached.
void order_after(StreamId stream, Mark mark);

// Raises after a device-side assert, and in a forked child. So do enqueue and the waits.
void check_usable();
void wait_for(Mark mark);
void wait_for_all_streams();

// While there is a hold, no stream starts any work.
void add_hold();
void remove_hold();
// Lifts all holds and lets the streams finish, so that no kernel runs while torch is torn down.
void drain() noexcept;

void set_capturing(StreamId stream, bool capturing);
bool is_capturing(StreamId stream);

}  // namespace sim
