#include "format/file_sink.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "base/crc32c.h"
#include "format/file_names.h"

namespace torchtap::format {
namespace {

// Blocks are small, because a truncated file loses the whole block in which it ends.
constexpr size_t kBlockBytes = 4096;
// Mapped pages count as the program's memory, so only this much is mapped at a time.
constexpr size_t kFirstGrowthBytes = size_t{32} << 10;
constexpr size_t kMaxGrowthBytes = size_t{1} << 20;

// Makes the file system reserve room: a store to a hole on a full disk would raise SIGBUS. Writing
// zeros does so anywhere, and unlike fallocate leaves a tail that is quick to cut off again.
void allocate(const FileDescriptor& file, size_t start, size_t end) {
  static std::array<uint8_t, size_t{64} << 10> zeros{};
  for (; start < end; start += zeros.size()) {
    file.write_at(start, std::span(zeros).first(std::min(zeros.size(), end - start)));
  }
}

[[noreturn]] void throw_cut() {
  throw std::runtime_error("something emptied or cut a file while it was being written");
}

}  // namespace

FileSink::FileSink(const std::string& directory, const ProcessInfo& process, uint64_t stream,
                   uint64_t max_bytes)
    : stream_prefix_(process_prefix(directory, process) + "." + std::to_string(stream)),
      mark_(stream_prefix_ + std::string(kWriterSuffix)),
      growth_bytes_(kFirstGrowthBytes) {
  if (max_bytes != 0) budget_.emplace(directory, max_bytes);
}

FileSink::~FileSink() {
  try {
    finish_segment();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The segment lacks its close note, so a reader says that it is incomplete.
  }
}

void FileSink::open_segment(uint64_t sequence) {
  finish_segment();
  path_ = stream_prefix_ + "." + std::to_string(sequence) + std::string(kSegmentSuffix);
  window_start_ = window_end_ = written_ = 0;
  block_ = kSegmentHeaderBytes;
  end_ = block_ + sizeof(Commit);
  crc_ = 0;
  move_window(end_);
  std::memcpy(at(kSegmentMagic.size()), &kFormatVersion, sizeof kFormatVersion);
  std::memcpy(at(0), kSegmentMagic.data(), kSegmentMagic.size());
}

uint8_t* FileSink::reserve(size_t bytes) {
  // Besides the record: padding, the next commit word, and the guaranteed room after them.
  const size_t needed_end = end_ + bytes + 2 * sizeof(Commit) + kGuaranteedBytes;
  if (needed_end > window_end_) [[unlikely]] {
    move_window(needed_end);
  }
  if (end_ - block_ >= kBlockBytes) [[unlikely]] {
    seal_block();
  }
  return at(end_);
}

void FileSink::commit(const uint8_t* end) {
  const std::span<const uint8_t> record(at(end_), end);
  crc_ = crc32c(crc_, record);
  end_ += record.size();
  publish(false);
}

[[gnu::flatten]] void FileSink::put(uint64_t record) {
  uint8_t* const start = reserve(kMaxVarintBytes);
  uint8_t* out = start;
  uint32_t crc = crc_;
  for (; record >= 0x80; record >>= 7) {
    crc = crc32c(crc, *out++ = static_cast<uint8_t>(record | 0x80));
  }
  crc_ = crc32c(crc, *out++ = static_cast<uint8_t>(record));
  end_ += static_cast<size_t>(out - start);
  publish(false);
}

void FileSink::publish(bool sealed) {
  const Commit commit{static_cast<uint32_t>(end_ - block_ - sizeof(Commit)), sealed, crc_};
  std::atomic_ref(*reinterpret_cast<uint64_t*>(at(block_)))
      .store(std::bit_cast<uint64_t>(commit), std::memory_order_release);
}

[[gnu::noinline]] void FileSink::seal_block() {
  publish(true);
  block_ = align_block(end_);
  end_ = block_ + sizeof(Commit);
  crc_ = 0;
  if (buffered()) flush();
}

void FileSink::check() {
  if (!window_ || buffered()) return;
  TruncationGuard::renew_handler();
  if (window_->detached()) throw_cut();
}

void FileSink::flush() {
  if (!window_) return;
  check();
  if (is_cut()) throw_cut();
  if (buffered()) write_back();
}

bool FileSink::is_cut() const {
  struct stat status{};
  return ::stat(path_.c_str(), &status) == 0 && std::cmp_less(status.st_size, window_end_);
}

void FileSink::write_back() {
  const FileDescriptor file(path_, O_WRONLY);
  file.write_at(written_, std::span(at(written_), at(end_)));
  if (header_) {
    file.write_at(kCallCountOffset,
                  std::span(header_->data() + kCallCountOffset, sizeof(CallCount)));
  }
  written_ = block_;
}

FileWindow FileSink::map(const FileDescriptor& file, size_t start, size_t end) {
  if (kind_) return {file, start, end, *kind_};
  kind_ = FileWindow::Kind::kShared;
  try {
    return map(file, start, end);
  } catch (const std::system_error&) {
    kind_ = FileWindow::Kind::kCopy;
    return map(file, start, end);
  }
}

// Leaves the old window in place if it fails, so that the segment can still be closed.
[[gnu::noinline]] void FileSink::move_window(size_t needed_end) {
  flush();
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t start = block_ / page * page;
  if (budget_) growth_bytes_ = std::min(growth_bytes_, budget_->share_bytes() / 4);
  const size_t end = (std::max(needed_end, window_end_ + growth_bytes_) + page - 1) / page * page;
  if (budget_) {
    budget_->claim(end - window_end_);
    full_ = window_end_ >= budget_->share_bytes();
  }

  const FileDescriptor file(path_, window_ ? O_RDWR : O_RDWR | O_CREAT | O_EXCL);
  allocate(file, window_end_, end);
  if (budget_ && !header_) {
    uint8_t* const header = header_.emplace(map(file, 0, kSegmentHeaderBytes)).data();
    call_count_ = reinterpret_cast<uint64_t*>(header + kCallCountOffset);
  }
  FileWindow next = map(file, start, end);
  if (buffered() && window_) std::copy(at(start), at(end_), next.data());

  window_data_ = window_.emplace(std::move(next)).data();
  window_start_ = start;
  window_end_ = end;
  growth_bytes_ = std::min(2 * growth_bytes_, kMaxGrowthBytes);
}

void FileSink::finish_segment() {
  if (window_) {
    check();
    publish(true);
    flush();
    window_.reset();
    // If this fails the file keeps a tail of zeros, which readers accept.
    std::ignore = ::truncate(path_.c_str(), static_cast<off_t>(end_));
  }
  call_count_ = nullptr;
  header_.reset();
}

}  // namespace torchtap::format
