#include "trace/file_sink.h"

#include <sys/file.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <tuple>
#include <utility>

#include "trace/crc32c.h"
#include "trace/file_descriptor.h"

namespace torchtap {
namespace {

// A cut file loses at most the block that the cut falls in.
constexpr size_t kBlockBytes = 4096;
// Mapped pages count as the program's memory, so only this much is mapped at a time.
constexpr size_t kFirstGrowthBytes = size_t{32} << 10;
constexpr size_t kLargestGrowthBytes = size_t{1} << 20;

// Makes the file system reserve room: a store to a hole on a full disk would raise SIGBUS. Writing
// zeros does so anywhere, and unlike fallocate leaves a tail that is quick to cut off again.
void allocate(const FileDescriptor& file, size_t start, size_t end) {
  static std::array<uint8_t, size_t{64} << 10> zeros{};
  for (; start < end; start += zeros.size()) {
    file.write_at(start, std::span(zeros).first(std::min(zeros.size(), end - start)));
  }
}

uint8_t* map(const FileDescriptor& file, size_t start, size_t end) {
  void* mapped = ::mmap(nullptr, end - start, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                        static_cast<off_t>(start));
  if (mapped == MAP_FAILED) FileDescriptor::fail(errno);
  ::madvise(mapped, end - start, MADV_DONTFORK);
#ifdef MADV_POPULATE_WRITE
  ::madvise(mapped, end - start, MADV_POPULATE_WRITE);  // Cheaper than a fault for each page.
#endif
  return static_cast<uint8_t*>(mapped);
}

}  // namespace

std::string process_prefix(const std::string& directory, const ProcessInfo& process) {
  std::array<char, 48> name{};
  std::snprintf(name.data(), name.size(), "/%" PRId64 "-%08" PRIx64, process.pid, process.token);
  return directory + name.data();
}

FileSink::FileSink(const std::string& directory, const ProcessInfo& process, uint64_t stream,
                   uint64_t max_bytes)
    : path_prefix_(process_prefix(directory, process) + "." + std::to_string(stream) + "."),
      growth_bytes_(kFirstGrowthBytes) {
  if (max_bytes != 0) budget_.emplace(directory, max_bytes);
}

FileSink::~FileSink() { finish_segment(); }

void FileSink::open_segment(uint64_t sequence) {
  finish_segment();
  path_ = path_prefix_ + std::to_string(sequence) + std::string(kSegmentSuffix);
  window_start_ = window_end_ = 0;
  block_ = kSegmentHeaderBytes;
  end_ = block_ + sizeof(Commit);
  crc_ = 0;
  move_window(end_, O_CREAT | O_EXCL);
  std::memcpy(at(kSegmentMagic.size()), &kFormatVersion, sizeof kFormatVersion);
  std::memcpy(at(0), kSegmentMagic.data(), kSegmentMagic.size());
}

uint8_t* FileSink::reserve(size_t bytes) {
  // Besides the record: padding, the next commit word, and the guaranteed room after them.
  const size_t needed_end = end_ + bytes + 2 * sizeof(Commit) + kGuaranteedBytes;
  if (needed_end > window_end_) [[unlikely]] {
    move_window(needed_end, 0);
  }
  if (end_ - block_ >= kBlockBytes) [[unlikely]] {
    publish(true);
    block_ = align_block(end_);
    end_ = block_ + sizeof(Commit);
    crc_ = 0;
  }
  return at(end_);
}

void FileSink::commit(const uint8_t* end) {
  const std::span<const uint8_t> record(at(end_), end);
  crc_ = crc32c(crc_, record);
  end_ += record.size();
  publish(false);
}

void FileSink::publish(bool sealed) {
  const Commit commit{static_cast<uint32_t>(end_ - block_ - sizeof(Commit)), sealed, crc_};
  std::atomic_ref(*reinterpret_cast<uint64_t*>(at(block_)))
      .store(std::bit_cast<uint64_t>(commit), std::memory_order_release);
}

// Leaves the old window in place if it fails, so that the segment can still be closed.
[[gnu::noinline]] void FileSink::move_window(size_t needed_end, int open_flags) {
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t start = block_ / page * page;
  if (budget_) growth_bytes_ = std::min(growth_bytes_, budget_->share_bytes() / 4);
  const size_t end = (std::max(needed_end, window_end_ + growth_bytes_) + page - 1) / page * page;
  if (budget_) {
    budget_->claim(end - window_end_);
    full_ = window_end_ >= budget_->share_bytes();
  }

  const FileDescriptor file(path_, O_RDWR | open_flags);
  // The mapping of the header keeps this lock, which says that the segment is being written.
  const bool holds_header = budget_ && header_ == nullptr;
  if (holds_header) ::flock(file.get(), LOCK_SH);
  allocate(file, window_end_, end);
  if (holds_header) {
    header_ = map(file, 0, kSegmentHeaderBytes);
    call_count_ = reinterpret_cast<uint64_t*>(header_ + kCallCountOffset);
  }
  uint8_t* const mapped = map(file, start, end);

  if (window_ != nullptr) ::munmap(window_, window_end_ - window_start_);
  window_ = mapped;
  window_start_ = start;
  window_end_ = end;
  growth_bytes_ = std::min(2 * growth_bytes_, kLargestGrowthBytes);
}

void FileSink::finish_segment() {
  if (window_ != nullptr) {
    publish(true);
    ::munmap(std::exchange(window_, nullptr), window_end_ - window_start_);
    // If this fails the file keeps a tail of zeros, which readers accept.
    std::ignore = ::truncate(path_.c_str(), static_cast<off_t>(end_));
  }
  call_count_ = nullptr;
  if (header_ != nullptr) ::munmap(std::exchange(header_, nullptr), kSegmentHeaderBytes);
}

}  // namespace torchtap
