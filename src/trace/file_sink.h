#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "trace/budget.h"
#include "trace/format.h"
#include "trace/sink.h"

namespace torchtap {

// "DIRECTORY/PID-TOKEN", with which the names of a process's files begin.
std::string process_prefix(const std::string& directory, const ProcessInfo& process);

// Writes a stream as segment files through a shared mapping, so that the kernel holds each record
// from the moment it is committed. It keeps no descriptor open, which the program could close or
// notice, and its mapping does not pass to a forked child: there a FileSink must be leaked.
class FileSink final : public Sink {
 public:
  // A `max_bytes` other than 0 is the budget of the whole directory.
  FileSink(const std::string& directory, const ProcessInfo& process, uint64_t stream,
           uint64_t max_bytes = 0);
  ~FileSink() override;

  void open_segment(uint64_t sequence) override;
  uint8_t* reserve(size_t bytes) override;
  uint8_t* reserve_last() override { return at(end_); }
  void commit(const uint8_t* end) override;

 private:
  uint8_t* at(size_t offset) const { return window_ + (offset - window_start_); }
  void publish(bool sealed);
  void move_window(size_t needed_end, int open_flags);
  void finish_segment();

  std::optional<Budget> budget_;
  uint8_t* header_ = nullptr;  // Mapped if there is a budget.
  std::string path_prefix_;
  std::string path_;
  uint8_t* window_ = nullptr;
  // Offsets in the file.
  size_t window_start_ = 0;
  size_t window_end_ = 0;
  size_t block_ = 0;
  size_t end_ = 0;
  uint32_t crc_ = 0;
  size_t growth_bytes_;
};

}  // namespace torchtap
