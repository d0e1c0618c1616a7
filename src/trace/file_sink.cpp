#include "trace/file_sink.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <tuple>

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
  // Passing the limit would raise SIGXFSZ.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && end > limit.rlim_cur) FileDescriptor::fail(EFBIG);
  static std::array<uint8_t, size_t{64} << 10> zeros{};
  while (start < end) {
    const ssize_t count = ::pwrite(file.get(), zeros.data(), std::min(zeros.size(), end - start),
                                   static_cast<off_t>(start));
    if (count < 0 && errno != EINTR) FileDescriptor::fail(errno);
    if (count > 0) start += static_cast<size_t>(count);
  }
}

}  // namespace

FileSink::FileSink(const std::string& directory, const ProcessInfo& process, uint64_t stream)
    : growth_bytes_(kFirstGrowthBytes) {
  std::array<char, 80> name{};
  std::snprintf(name.data(), name.size(), "/%" PRId64 "-%08" PRIx64 ".%" PRIu64 ".", process.pid,
                process.token, stream);
  path_prefix_ = directory + name.data();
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
  const size_t end = (std::max(needed_end, window_end_ + growth_bytes_) + page - 1) / page * page;

  const FileDescriptor file(path_, O_RDWR | open_flags);
  allocate(file, window_end_, end);
  void* mapped = ::mmap(nullptr, end - start, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                        static_cast<off_t>(start));
  if (mapped == MAP_FAILED) FileDescriptor::fail(errno);
  ::madvise(mapped, end - start, MADV_DONTFORK);

  if (window_ != nullptr) ::munmap(window_, window_end_ - window_start_);
  window_ = static_cast<uint8_t*>(mapped);
  window_start_ = start;
  window_end_ = end;
  growth_bytes_ = std::min(2 * growth_bytes_, kLargestGrowthBytes);
}

void FileSink::finish_segment() {
  if (window_ == nullptr) return;
  publish(true);
  ::munmap(window_, window_end_ - window_start_);
  window_ = nullptr;
  // If this fails the file keeps a tail of zeros, which readers accept.
  std::ignore = ::truncate(path_.c_str(), static_cast<off_t>(end_));
}

}  // namespace torchtap
