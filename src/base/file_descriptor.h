#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "base/layers.h"

namespace torchtap::base {

// An open file. Failures throw std::system_error.
class FileDescriptor {
 public:
  // Opening never blocks, even if `path` is a FIFO.
  FileDescriptor(const std::string& path, int flags, mode_t mode = 0666)
      : fd_(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, mode)) {
    if (fd_ < 0) fail(errno);
  }
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor() { ::close(fd_); }

  int get() const { return fd_; }

  // Fills `buffer` from `offset` on. Returns the number of bytes read, which is less at the file's
  // end.
  size_t read_at(size_t offset, std::span<uint8_t> buffer) const {
    size_t filled = 0;
    while (filled < buffer.size()) {
      const ssize_t count = ::pread(fd_, buffer.data() + filled, buffer.size() - filled,
                                    static_cast<off_t>(offset + filled));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) fail(errno);
      if (count > 0) filled += static_cast<size_t>(count);
    }
    return filled;
  }

  void write_at(size_t offset, std::span<const uint8_t> bytes) const {
    // Fail early, because exceeding the file size limit would raise SIGXFSZ.
    rlimit limit{};
    if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes.size() > limit.rlim_cur)
      fail(EFBIG);
    while (!bytes.empty()) {
      const ssize_t count = ::pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count < 0 && errno != EINTR) fail(errno);
      if (count <= 0) continue;
      offset += static_cast<size_t>(count);
      bytes = bytes.subspan(static_cast<size_t>(count));
    }
  }

  void write_at(size_t offset, std::string_view text) const {
    write_at(offset, std::span(reinterpret_cast<const uint8_t*>(text.data()), text.size()));
  }

  [[noreturn]] static void fail(int code) {
    throw std::system_error(code, std::generic_category());
  }

 private:
  int fd_;
};

// The first 4 kB of a file, or nothing if it cannot be read.
inline std::optional<std::string> read_small_file(const std::string& path) {
  try {
    std::array<uint8_t, 4096> bytes;
    const size_t size = FileDescriptor(path, O_RDONLY).read_at(0, bytes);
    return std::string(bytes.begin(), bytes.begin() + size);
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

// Throws std::system_error if the file exists, and leaves none behind if it cannot be written.
inline void create_small_file(const std::string& path, std::string_view content) {
  const FileDescriptor file(path, O_WRONLY | O_CREAT | O_EXCL);
  try {
    file.write_at(0, content);
  } catch (const std::system_error&) {
    ::unlink(path.c_str());
    throw;
  }
}

}  // namespace torchtap::base
