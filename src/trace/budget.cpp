#include "trace/budget.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <filesystem>
#include <stdexcept>
#include <thread>
#include <tuple>
#include <vector>

#include "trace/file_descriptor.h"
#include "trace/format.h"

namespace torchtap {
namespace {

// For the manifest, the ledger and the other small files.
constexpr uint64_t kSpareBytes = 4096;

template <typename T>
T read_struct(const FileDescriptor& file, size_t offset) {
  std::array<uint8_t, sizeof(T)> bytes{};
  file.read_at(offset, bytes);
  return std::bit_cast<T>(bytes);
}

// Goes on without the lock after a second: its holder may be stopped in a debugger.
class LedgerLock {
 public:
  explicit LedgerLock(const FileDescriptor& file) : fd_(file.get()) {
    for (int tries = 0; tries < 2000 && ::flock(fd_, LOCK_EX | LOCK_NB) != 0; ++tries) {
      if (errno != EWOULDBLOCK) break;
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }
  LedgerLock(const LedgerLock&) = delete;
  LedgerLock& operator=(const LedgerLock&) = delete;
  // Closing would not do: a child that is forked meanwhile shares the lock.
  ~LedgerLock() { ::flock(fd_, LOCK_UN); }

 private:
  int fd_;
};

struct SegmentFile {
  std::tuple<int64_t, int64_t, size_t> age;
  std::string path;
  uint64_t bytes;
};

std::vector<SegmentFile> oldest_first(const std::string& directory) {
  std::vector<SegmentFile> files;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    struct stat status{};
    const std::string& path = entry.path().native();
    if (!path.ends_with(kSegmentSuffix) || ::stat(path.c_str(), &status) != 0) continue;
    files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec, path.size()},
                     path,
                     static_cast<uint64_t>(status.st_size)});
  }
  // File times are coarse. Among equals, the names of a stream sort by sequence.
  std::ranges::sort(files, {}, [](const auto& file) { return std::tie(file.age, file.path); });
  return files;
}

}  // namespace

Ledger Ledger::read(const std::string& directory) {
  try {
    return read_struct<Ledger>(FileDescriptor(directory + "/" + kLedgerName.data(), O_RDONLY), 0);
  } catch (const std::system_error&) {
    return {};
  }
}

size_t Budget::share_among(uint64_t writers) const {
  return std::max<uint64_t>(max_bytes_ / 4 / std::max<uint64_t>(writers, 4), 8192);
}

void Budget::claim(size_t bytes) {
  const FileDescriptor file(directory_ + "/" + kLedgerName.data(), O_RDWR | O_CREAT);
  const LedgerLock lock(file);
  auto ledger = read_struct<Ledger>(file, 0);
  if (!std::exchange(counted_, true)) ++ledger.writers;
  const auto fits = [&] { return ledger.used_bytes + bytes + kSpareBytes <= max_bytes_; };
  if (!fits()) make_room(ledger, bytes);
  const bool granted = fits();
  if (granted) ledger.used_bytes += bytes;
  file.write_at(0, std::bit_cast<std::array<uint8_t, sizeof ledger>>(ledger));
  if (!granted) throw std::runtime_error("--max-size is too small for so many threads");
  share_bytes_ = share_among(ledger.writers);
}

// Frees a little more than is needed, so that the directory is seldom listed.
void Budget::make_room(Ledger& ledger, size_t bytes) const {
  const std::vector<SegmentFile> files = oldest_first(directory_);
  uint64_t used = 0;
  for (const SegmentFile& file : files) used += file.bytes;
  const uint64_t goal = max_bytes_ - max_bytes_ / 16;

  ledger.writers = 0;
  for (const SegmentFile& segment : files) {
    const FileDescriptor file(segment.path, O_RDWR);
    // An empty one has only just been created.
    if (segment.bytes == 0 || ::flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
      ++ledger.writers;
      continue;
    }
    if (used + bytes + kSpareBytes > goal && ::unlink(segment.path.c_str()) == 0) {
      used -= segment.bytes;
      ++ledger.dropped_segments;
      ledger.dropped_calls += read_struct<CallCount>(file, kCallCountOffset).calls;
    }
    ::flock(file.get(), LOCK_UN);
  }
  ledger.used_bytes = used;
}

}  // namespace torchtap
