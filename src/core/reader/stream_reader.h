#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/reader/block_reader.h"
#include "core/reader/call.h"
#include "core/reader/decoder.h"

namespace torchtap::reader {

// The segment files of one stream.
struct StreamFiles {
  struct File {
    uint64_t sequence;
    std::string path;
  };

  ProcessInfo process;
  uint64_t time_ns = 0;     // When the first of them begins, on the process's clock.
  bool has_budget = false;  // Its first segments may have been dropped.
  bool buffered = false;    // See kRecordedBuffered.
  bool names_host = false;  // The trace has several, so a pid alone does not name the process.
  uint64_t key = 0;         // As in the CallKey of its calls.
  uint64_t bytes = 0;
  std::string prefix;         // Of the paths of its process's files.
  uint64_t setup_end_ns = 0;  // On the process's clock. 0 if it has no setup.
  std::optional<ProcessException> exception;
  std::vector<File> files;  // In order of sequence.

  std::string process_name() const;
};

// What is missing or damaged in a trace, without repeats.
class Warnings {
 public:
  void add(std::string message);
  void add_damage(const std::string& path, size_t offset, const Damage& damage);
  std::vector<std::string> messages() const;

 private:
  std::vector<std::string> messages_;
  size_t left_out_ = 0;
};

// Reads one stream across its segments, and resumes at the next segment after damage.
class StreamReader {
 public:
  StreamReader(const StreamFiles& stream, Decoder decoder, Warnings& warnings);
  StreamReader(const StreamReader&) = delete;
  StreamReader& operator=(const StreamReader&) = delete;
  ~StreamReader();

  // The next call to end, then the calls that never ended, then null. Valid until the next call.
  Call* next();

  uint64_t bytes_read() const { return bytes_read_; }

  // The close note that ended the stream, once it has been read.
  const std::optional<CloseNote>& closed() const { return decoder_.closed(); }

 private:
  class Lookahead;

  Call* read_call();
  Call* read_call_with_error();
  void read_completion(Collective& collective);
  bool next_block();
  bool open_next_file();
  void finish_file();
  void skip_rest_of_file(const Damage& damage);

  const StreamFiles& stream_;
  Decoder decoder_;
  Warnings& warnings_;
  size_t next_file_ = 0;
  std::optional<BlockReader> blocks_;
  ByteReader records_;
  uint64_t bytes_read_ = 0;
  bool warned_of_unfinished_ = false;
  std::unique_ptr<Lookahead> lookahead_;
  std::deque<Call> held_;  // Calls that were read on the way to an error note, the next one first.
  Call released_;
};

}  // namespace torchtap::reader
