#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "core/reader/call.h"
#include "core/reader/setup_names.h"
#include "core/reader/stream_reader.h"

namespace torchtap::reader {

struct ProcessSummary {
  ProcessInfo info;
  std::string torch_version;
  uint64_t streams = 0;
  uint64_t recorded = 0;  // The kRecorded flags.
  size_t host = 0;        // Hosts are numbered in the order of their lowest ranks.
  std::string windows{};  // See SegmentHeader.
  uint64_t setup_end_ns = 0;
  std::optional<ProcessException> exception{};
  bool closed = false;  // It has closed its recording. Known once its calls have been read.
};

// Chooses a part of a trace. Given the `stream` of a CallKey, it returns the sequence number of the
// first segment to read, or none to leave the stream out. Ordinals count from that segment.
using StreamChoice = std::function<std::optional<uint64_t>(uint64_t stream)>;

// Streams all calls of a trace, of all threads and processes. The calls of one host come in the
// order in which they ended. Calls that never ended come last.
//
// The clocks of different hosts need not agree, so their calls are merged by the program's
// progress: by step, and within a step by the number of collectives so far. A rank's send is thus
// read before another rank's use of the data, as long as all ranks take part in each collective.
class Reader {
 public:
  // Throws TraceError if `path` is not a trace, or has a newer format.
  explicit Reader(const std::string& path, const StreamChoice& choice = {});
  // Reads several traces as one. Throws TraceError if two hold the same process.
  explicit Reader(const std::vector<std::string>& paths, const StreamChoice& choice = {});
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  // Null at the end. The call is valid until the next one is asked for.
  const Call* next();

  // Makes next() return events too.
  void include_events() { events_ = true; }
  // The same for the markers that carry the stored data of a replayable trace.
  void include_stored_data() { stored_data_ = true; }
  // Makes it return all that can carry memory events: calls, events and markers.
  void include_memory() { events_ = memory_ = true; }

  const std::vector<std::string>& paths() const { return paths_; }
  // By host, and then in the order in which they began.
  const std::vector<ProcessSummary>& processes() const { return processes_; }
  bool has_several_hosts() const { return hosts_.size() > 1; }
  bool has_values() const { return any_recorded(kRecordedValues); }
  bool any_recorded(uint64_t option) const;  // Whether any process has this kRecorded flag.
  // The values of `run --steps`, if only those steps were recorded. Otherwise empty.
  std::string_view windows() const;
  bool trimmed() const { return trimmed_; }  // Whether `--max-size` has dropped the oldest calls.
  int64_t start_unix_ns() const { return start_unix_ns_; }  // The times of calls count from here.
  size_t stream_count() const { return stream_count_; }

  // How much of the trace has been read, from 0 to 1.
  double progress() const;

  // What was found missing or damaged so far. Empty at the end means that the trace is whole.
  std::vector<std::string> warnings() const { return warnings_.messages(); }

 private:
  struct Cursor {
    std::unique_ptr<StreamReader> reader;
    const StreamFiles* stream = nullptr;
    const Call* call = nullptr;
    uint64_t end_ns = 0;
  };

  // The streams that share a clock. A stream holds memory only from its first call to its last.
  struct Host {
    std::vector<const StreamFiles*> streams;  // In the order in which they begin.
    size_t next_stream = 0;
    std::vector<Cursor> waiting;  // A heap, with the earliest call on top.
    Cursor current;

    // How far the program had come before the current call. Kept only among several hosts.
    uint64_t step = 0;
    uint64_t collectives = 0;  // The highest count among its processes in this step.
    std::unordered_map<uint64_t, uint64_t> collectives_by_process;

    auto position() const {
      const Call* call = current.call;
      return std::tuple(call == nullptr, call != nullptr && !call->finished(), step, collectives);
    }
  };

  void scan(const std::string& path);
  void drop_copies(StreamFiles& stream);
  void name_setup(const StreamFiles& stream, Call& call);
  void group_by_host(const StreamChoice& choice);
  uint64_t begin_ns(const StreamFiles& stream) const;
  const Call* next_of(Host& host);
  void move_on(Host& host);
  bool includes_event(const Call& call) const;
  bool advance(Cursor& cursor);
  static void wait(Host& host, Cursor cursor);

  std::vector<std::string> paths_;
  Warnings warnings_;
  std::vector<ProcessSummary> processes_;
  std::vector<StreamFiles> streams_;
  int64_t start_unix_ns_ = 0;
  uint64_t next_id_ = 0;
  bool events_ = false;
  bool stored_data_ = false;
  bool memory_ = false;
  bool trimmed_ = false;
  std::unordered_map<uint64_t, std::shared_ptr<const SetupNames>> setup_names_;  // By process key.

  std::vector<Host> hosts_;
  Host* last_host_ = nullptr;  // The host of the call that next() last returned.
  size_t stream_count_ = 0;
  uint64_t total_bytes_ = 0;
  uint64_t finished_bytes_ = 0;
};

}  // namespace torchtap::reader
