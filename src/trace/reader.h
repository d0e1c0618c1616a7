#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trace/call.h"
#include "trace/stream_reader.h"

namespace torchtap {

struct ProcessSummary {
  ProcessInfo info;
  std::string torch_version;
  uint64_t streams = 0;
  uint64_t recorded = 0;  // The kRecorded flags.
};

// Streams all calls of a trace, of all threads and processes, in the order in which they ended.
// Those that never did come last.
class Reader {
 public:
  // Throws TraceError if `path` is no trace, or one of a newer format.
  // Given the `stream` of a CallKey, it reads that stream alone.
  explicit Reader(const std::string& path, std::optional<uint64_t> only_stream = {});
  // Reads several traces as one. Throws TraceError if two hold the same process.
  explicit Reader(const std::vector<std::string>& paths, std::optional<uint64_t> only_stream = {});
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  // Null at the end. The call is valid until the next one is asked for.
  const Call* next();

  const std::vector<ProcessSummary>& processes() const { return processes_; }
  bool has_values() const;
  int64_t start_unix_ns() const { return start_unix_ns_; }  // The times of calls count from here.
  size_t stream_count() const { return streams_.size(); }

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

  void scan(const std::string& path);
  uint64_t begin_ns(const StreamFiles& stream) const;
  bool advance(Cursor& cursor);
  void wait(Cursor cursor);

  Warnings warnings_;
  std::vector<ProcessSummary> processes_;
  std::vector<StreamFiles> streams_;  // In the order in which they begin.
  int64_t start_unix_ns_ = 0;
  uint64_t next_id_ = 0;

  // A stream holds memory only from its first call to its last.
  size_t next_stream_ = 0;
  std::vector<Cursor> waiting_;  // A heap, with the earliest call on top.
  Cursor current_;
  uint64_t total_bytes_ = 0;
  uint64_t finished_bytes_ = 0;
};

}  // namespace torchtap
