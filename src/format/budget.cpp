#include "format/budget.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "base/file_descriptor.h"
#include "format/format.h"
#include "format/lock_file.h"
#include "format/marks.h"

namespace torchtap::format {
namespace {

// For the manifest, the ledger and the other small files.
constexpr uint64_t kSpareBytes = 4096;

template <typename T>
T read_struct(const FileDescriptor& file, size_t offset) {
  std::array<uint8_t, sizeof(T)> bytes{};
  file.read_at(offset, bytes);
  return std::bit_cast<T>(bytes);
}

// Short, because the recorded program is blocked while a writer waits for the lock.
constexpr std::chrono::seconds kLedgerLockTimeout(2);

struct SegmentFile {
  std::string path;
  std::string stream;  // The path without ".SEQ.seg".
  uint64_t sequence;
  uint64_t bytes;
  std::pair<int64_t, int64_t> modified;
};

struct Contents {
  std::vector<SegmentFile> segments;  // The oldest first.
  uint64_t bytes = 0;                 // Of the segments, the data files and the marks.
};

Contents list_contents(const std::string& directory) {
  Contents contents;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    struct stat status{};
    const std::string& path = entry.path().native();
    if (path.ends_with(kWriterSuffix) || path.ends_with(kLauncherSuffix)) {
      contents.bytes += WriterMark::kMaxBytes;
    }
    if (path.ends_with(kDataSuffix) && ::stat(path.c_str(), &status) == 0) {
      contents.bytes += static_cast<uint64_t>(status.st_size);
    }
    if (!path.ends_with(kSegmentSuffix) || ::stat(path.c_str(), &status) != 0) continue;
    const size_t dot = path.rfind('.', path.size() - kSegmentSuffix.size() - 1);
    const auto bytes = static_cast<uint64_t>(status.st_size);
    contents.segments.push_back({path,
                                 path.substr(0, dot),
                                 std::strtoull(&path[dot + 1], nullptr, 10),
                                 bytes,
                                 {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}});
    contents.bytes += bytes;
  }
  // File times are coarse, so the sequence number breaks ties.
  std::ranges::sort(contents.segments, {}, [](const SegmentFile& file) {
    return std::tie(file.modified, file.sequence, file.path);
  });
  return contents;
}

// Also removes the stream's mark if its writer has ended.
bool may_be_open(const std::string& stream, const ProcessId& self) {
  const std::optional<Mark> mark = Mark::read(stream + std::string(kWriterSuffix));
  if (!mark) return false;
  if (mark->liveness(self) != Liveness::kEnded) return true;
  ::unlink(mark->path.c_str());
  return false;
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

template <typename Change>
bool Budget::change_ledger(const Change& change) {
  // Open the ledger after locking: NFS shows another host's changes only to those who open the file
  // after that host has closed it.
  const LockFile lock(directory_, kLedgerLockTimeout);
  const FileDescriptor file(directory_ + "/" + kLedgerName.data(), O_RDWR | O_CREAT);
  auto ledger = read_struct<Ledger>(file, 0);
  const bool granted = change(ledger);
  file.write_at(0, std::bit_cast<std::array<uint8_t, sizeof ledger>>(ledger));
  return granted;
}

void Budget::claim(size_t bytes) {
  const bool granted = change_ledger([&](Ledger& ledger) {
    if (!std::exchange(counted_, true)) {
      ++ledger.writers;
      bytes += 2 * WriterMark::kMaxBytes;  // Its own mark, and perhaps its launcher's.
    }
    const auto fits = [&] { return ledger.used_bytes + bytes + kSpareBytes <= max_bytes_; };
    if (!fits()) make_room(ledger, bytes);
    if (!fits()) return false;
    ledger.used_bytes += bytes;
    share_bytes_ = share_among(ledger.writers);
    return true;
  });
  if (!granted) throw std::runtime_error("--max-size is too small for so many threads");
}

bool Budget::claim_for_data(size_t bytes) {
  return change_ledger([&](Ledger& ledger) {
    if (ledger.used_bytes + bytes > max_bytes_ - max_bytes_ / 4) return false;
    ledger.used_bytes += bytes;
    return true;
  });
}

// Frees a little more than is needed, so that the directory is seldom listed.
void Budget::make_room(Ledger& ledger, size_t bytes) const {
  auto [segments, used] = list_contents(directory_);
  const uint64_t goal = max_bytes_ - max_bytes_ / 16;
  std::map<std::string_view, uint64_t> last_sequences;
  for (const SegmentFile& segment : segments) {
    uint64_t& last = last_sequences[segment.stream];
    last = std::max(last, segment.sequence);
  }

  const ProcessId self = ProcessId::current();
  ledger.writers = 0;
  for (const SegmentFile& segment : segments) {
    if (segment.sequence == last_sequences[segment.stream] && may_be_open(segment.stream, self)) {
      ++ledger.writers;
    } else if (used + bytes + kSpareBytes > goal) {
      const auto count =
          read_struct<CallCount>(FileDescriptor(segment.path, O_RDONLY), kCallCountOffset);
      if (::unlink(segment.path.c_str()) != 0) continue;
      used -= segment.bytes;
      ++ledger.dropped_segments;
      ledger.dropped_calls += count.calls;
    }
  }
  ledger.used_bytes = used;
}

}  // namespace torchtap::format
