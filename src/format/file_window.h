#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/file_descriptor.h"
#include "format/truncation_guard.h"

namespace torchtap::format {

// A range of a file, in memory. A forked child does not inherit it.
class FileWindow {
 public:
  enum class Kind : uint8_t {
    kShared,  // Stores reach the file immediately.
    kCopy,    // The owner must write it to the file. For file systems without shared mappings.
  };

  // `start` is a multiple of the page size. Throws std::system_error.
  FileWindow(const FileDescriptor& file, size_t start, size_t end, Kind kind);
  FileWindow(FileWindow&& other) noexcept;
  ~FileWindow();

  uint8_t* data() const { return data_; }

  // Whether a store has found the file truncated, so that stores no longer reach it.
  bool detached() const { return guard_ && guard_->tripped(); }

 private:
  uint8_t* data_;
  size_t bytes_;
  std::optional<TruncationGuard> guard_;
};

}  // namespace torchtap::format
