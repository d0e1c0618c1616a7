#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "format/budget.h"
#include "format/file_window.h"
#include "format/format.h"
#include "format/marks.h"
#include "format/sink.h"

namespace torchtap::format {

// Writes a stream as segment files, through a shared mapping, so that the kernel has each record
// from the moment it is committed. Only a *window* at the end of the file is mapped, and it moves
// as the file grows. On a file system without shared mappings, the window is ordinary memory and
// each block is written out when it is sealed.
//
// The sink keeps no file descriptor open, because the program could close or notice it. A forked
// child does not inherit the mapping, and must leak its copy of the FileSink rather than destroy
// it.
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
  void put(uint64_t record) override;
  void flush() override;
  void check() override;
  bool buffered() const override { return kind_ == FileWindow::Kind::kCopy; }

 private:
  uint8_t* at(size_t offset) const { return window_data_ + (offset - window_start_); }
  void publish(bool sealed);
  void seal_block();
  void move_window(size_t needed_end);
  FileWindow map(const FileDescriptor& file, size_t start, size_t end);
  bool is_cut() const;
  void write_back();
  void finish_segment();

  // Each record reads these, so they come first and share a cache line or two.
  uint8_t* window_data_ = nullptr;
  // Offsets in the file.
  size_t window_start_ = 0;
  size_t window_end_ = 0;
  size_t block_ = 0;
  size_t end_ = 0;
  uint32_t crc_ = 0;

  std::string stream_prefix_;
  WriterMark mark_;
  std::optional<Budget> budget_;
  std::string path_;
  std::optional<FileWindow::Kind> kind_;  // Decided by the first mapping.
  std::optional<FileWindow> header_;      // Holds the call count, if there is a budget.
  std::optional<FileWindow> window_;
  size_t written_ = 0;  // If buffered, the bytes before this offset are in the file and final.
  size_t growth_bytes_;
};

}  // namespace torchtap::format
