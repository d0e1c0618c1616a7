#include "memory.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "registry.h"
#include "sim.h"

namespace sim {
namespace {

constexpr size_t kArenaBytes = size_t{16} << 30;
constexpr size_t kSmallestBlock = 512;
constexpr size_t kCommitBytes = size_t{2} << 20;

// One reservation of three arenas: device addresses, which stay PROT_NONE, their backing memory,
// and pinned memory.
char* device_arena() {
  static void* const start =
      mmap(nullptr, 3 * kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  TORCH_CHECK(start != MAP_FAILED, "sim cannot reserve its address space; raise ulimit -v");
  return static_cast<char*>(start);
}

char* pinned_arena() { return device_arena() + 2 * kArenaBytes; }

bool is_within(const char* arena, const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(arena) < kArenaBytes;
}

// Blocks are never split, merged or cleared. The last one freed is the first one reused.
class BlockPool {
 public:
  explicit BlockPool(char* arena) : arena_(arena) {}

  void* take(size_t bytes, StreamId stream) {
    if (bytes == 0) return nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, bytes <= kArenaBytes,
                     "sim is out of memory. Tried to allocate ",
                     c10::CachingAllocator::format_size(bytes), ".");
    const size_t size = std::bit_ceil(std::max(bytes, kSmallestBlock));
    const std::lock_guard lock(mutex_);
    auto& cached = cached_[{stream, size}];
    const auto idle = std::find_if(cached.rbegin(), cached.rend(), [&](char* start) {
      return std::ranges::all_of(blocks_[start].busy_until, is_reached);
    });
    char* const start = idle == cached.rend() ? extend(size) : *idle;
    if (idle != cached.rend()) cached.erase(std::next(idle).base());
    blocks_[start] = {size, stream};
    allocated_.increase(size);
    return start;
  }

  void give_back(void* start) {
    const std::lock_guard lock(mutex_);
    Block& block = block_at(start);
    for (const StreamId user : block.other_streams) block.busy_until.push_back(end_of(user));
    cached_[{block.stream, block.size}].push_back(static_cast<char*>(start));
    allocated_.decrease(block.size);
  }

  c10::CachingDeviceAllocator::DeviceStats statistics() const {
    const std::lock_guard lock(mutex_);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = allocated_;
    stats.reserved_bytes[0].increase(used_);
    return stats;
  }

  void reset_peak() {
    const std::lock_guard lock(mutex_);
    allocated_.reset_peak();
  }

  void add_stream(const void* pointer, StreamId stream) {
    const std::lock_guard lock(mutex_);
    Block& block = block_at(pointer);
    if (stream != block.stream) block.other_streams.insert(stream);
  }

  void keep_until(const void* pointer, Mark mark) {
    const std::lock_guard lock(mutex_);
    auto& marks = block_at(pointer).busy_until;
    std::erase_if(marks, is_reached);
    marks.push_back(mark);
  }

  // A forked child frees the tensors that it inherits, so no other thread may own the lock then.
  static void guard_forks() {
    pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, [] { mutex_.unlock(); });
  }

 private:
  struct Block {
    size_t size = 0;
    StreamId stream = 0;
    std::set<StreamId> other_streams;
    std::vector<Mark> busy_until;
  };

  Block& block_at(const void* pointer) {
    return std::prev(blocks_.upper_bound(static_cast<const char*>(pointer)))->second;
  }

  char* extend(size_t size) {
    TORCH_CHECK_WITH(OutOfMemoryError, size <= kArenaBytes - used_, "sim is out of memory");
    if (used_ + size > committed_) {
      const size_t end = (used_ + size + kCommitBytes - 1) / kCommitBytes * kCommitBytes;
      const int failed = mprotect(backing(arena_), end, PROT_READ | PROT_WRITE);
      TORCH_CHECK_WITH(OutOfMemoryError, failed == 0, "sim's host is out of memory");
      committed_ = end;
    }
    return arena_ + std::exchange(used_, used_ + size);
  }

  static inline std::mutex mutex_;
  char* arena_;
  size_t used_ = 0;
  size_t committed_ = 0;
  c10::CachingAllocator::Stat allocated_;
  std::map<const char*, Block> blocks_;
  std::map<std::pair<StreamId, size_t>, std::vector<char*>> cached_;
};

struct Pools {
  BlockPool device{device_arena()};
  BlockPool pinned{pinned_arena()};
};

// Leaked, like the allocators, because tensors can be freed after this library's destructors.
Pools& pools() {
  static auto* const leaked = [] {
    BlockPool::guard_forks();
    return new Pools;
  }();
  return *leaked;
}

struct DeviceAllocator : c10::DeviceAllocator {
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    record_stream(data.get(), stream.id());
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*device*/) override {
    TORCH_CHECK_NOT_IMPLEMENTED(!lacks("statistics"), "sim lacks statistics, as SIM_LACKS asks");
    return pools().device.statistics();
  }
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}
  void resetPeakStats(c10::DeviceIndex /*device*/) override { pools().device.reset_peak(); }

  c10::DataPtr allocate(size_t bytes) override {
    void* const start = pools().device.take(bytes, current_stream());
    return {start, start, raw_deleter(), the_device()};
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* start) {
      if (start != nullptr) pools().device.give_back(start);
    };
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    enqueue("a copy of a storage", [=] { std::memcpy(backing(to), backing(from), bytes); });
  }
};

struct PinnedAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* const start = pools().pinned.take(bytes, 0);
    return {start, start, [](void* block) { pools().pinned.give_back(block); }, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void* backing(const void* pointer) {
  auto* const address = static_cast<char*>(const_cast<void*>(pointer));
  return is_within(device_arena(), pointer) ? address + kArenaBytes : address;
}

c10::Allocator* device_allocator() {
  static auto* const leaked = new DeviceAllocator;
  return leaked;
}

c10::Allocator* pinned_allocator() {
  static auto* const leaked = new PinnedAllocator;
  return leaked;
}

bool is_pinned(const void* pointer) { return is_within(pinned_arena(), pointer); }

void record_stream(const void* pointer, StreamId stream) {
  if (is_within(device_arena(), pointer)) pools().device.add_stream(pointer, stream);
}

void keep_pinned_until(const void* pointer, Mark mark) { pools().pinned.keep_until(pointer, mark); }

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  c10::DataPtr block = device_allocator()->allocate(bytes);
  if (const size_t kept = std::min(bytes, storage.nbytes()); kept > 0) {
    device_allocator()->copy_data(block.get(), storage.data(), kept);
  }
  storage.set_data_ptr_noswap(std::move(block));
  storage.set_nbytes(bytes);
}

}  // namespace sim
