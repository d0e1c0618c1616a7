// Writes traces without torch, through the real writer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/listing.h"
#include "format/stream_writer.h"

namespace torchtap::test {

using namespace questions;

// An empty trace in a temporary directory.
class TemporaryTrace {
 public:
  TemporaryTrace();
  TemporaryTrace(const TemporaryTrace&) = delete;
  TemporaryTrace& operator=(const TemporaryTrace&) = delete;
  ~TemporaryTrace();

  const std::string& path() const { return path_; }

  // The file of one segment of the process that Stream writes as by default.
  std::string segment(uint64_t sequence, uint64_t stream = 0) const;

 private:
  std::string path_;
};

// The names of torch's enums, of which there is one each: float32, strided and cpu.
Words vocabulary();

inline constexpr ProcessInfo kProcess{.token = 1, .pid = 100, .rank = -1, .start_unix_ns = 0};

// Calls of operators `NAME(Tensor self, int other=0)` on f32 tensors of one dimension.
class Stream {
 public:
  explicit Stream(const TemporaryTrace& trace, size_t segment_bytes = size_t{8} << 20,
                  uint64_t stream = 0, const ProcessInfo& process = kProcess,
                  uint64_t max_bytes = 0);

  void begin(std::string_view name, uint64_t tensor, int64_t other = 0, Role role = Role::kKernel);
  void begin(std::string_view name, TensorRef tensor, int64_t other, Role role = Role::kKernel);
  void end(uint64_t tensor, uint64_t flags = kResultIsOp);
  void end(TensorRef tensor, uint64_t flags = kResultIsOp);

  // Calls number `first` and up. Each takes the tensor before it, and its number as `other`.
  void chain(uint64_t first, uint64_t count);

  void wait(uint64_t duration_ns) { time_ns_ += duration_ns; }
  void close(uint64_t streams = 1) { writer_.close(CloseReason::kStopped, streams, 0); }
  StreamWriter& writer() { return writer_; }

  // For the calls that follow.
  Context context;
  Findings findings;
  NameId argument_name = 0;
  NameId result_name = 0;

 private:
  StreamWriter writer_;
  uint64_t time_ns_ = 0;
  WordBuffer definition_;
  WordBuffer signature_;
};

// The line that chain() leads to for call `number` of a whole trace.
std::string chain_line(uint64_t number);

struct Reading {
  std::vector<std::string> lines;  // In the text form, without newlines.
  std::vector<Call> calls;
  std::vector<std::string> warnings;
};

// Also renders each call as JSON, for the sanitizers to watch.
Reading read_trace(const TemporaryTrace& trace, Selection selection = {});

// A segment of one block with a sound checksum, whatever `records` hold.
std::string segment_of(std::string_view records);

std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view bytes);

}  // namespace torchtap::test
