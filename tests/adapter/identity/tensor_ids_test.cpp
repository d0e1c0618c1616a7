// The recorder's storage, view, id and name tables under several threads, on fake tensors.
#include "adapter/identity/tensor_ids.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <barrier>
#include <chrono>
#include <functional>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "adapter/identity/name_table.h"
#include "adapter/identity/view_table.h"
#include "base/words.h"

struct c10::StorageImpl {
  std::atomic<bool> alive = true;
  std::atomic<int> weak_references = 0;
  std::function<void()> on_sweep;  // Lets a test act in the middle of another storage's addition.
};

struct c10::TensorImpl {};

class at::TensorBase {
 public:
  c10::TensorImpl impl;
};

namespace torchtap::adapter {

const c10::TensorImpl* SeenTensor::impl() const { return &tensor->impl; }
uint64_t SeenTensor::autograd_kind() const { return 0; }
void add_weak_reference(c10::StorageImpl* storage) { ++storage->weak_references; }
void drop_weak_reference(c10::StorageImpl* storage) { --storage->weak_references; }

bool is_expired(c10::StorageImpl* storage) {
  if (storage->on_sweep) std::exchange(storage->on_sweep, {})();
  return !storage->alive;
}

namespace {

constexpr size_t kIdThreads = 4;
constexpr size_t kIdRounds = 200;

void on_threads(const std::function<void(size_t)>& work) {
  std::array<std::jthread, kIdThreads> threads;
  for (size_t thread = 0; thread < kIdThreads; ++thread)
    threads[thread] = std::jthread(work, thread);
}

class TensorIdentity : public testing::Test {
 protected:
  // Storages this far apart fall into one bucket, so the threads contend for one chain.
  static constexpr size_t kStrideBytes = size_t{2} << 20;
  static constexpr size_t kMaxStorages = (kIdThreads + 1) * kIdRounds;

  void SetUp() override { ASSERT_NE(arena_, MAP_FAILED); }

  void TearDown() override {
    DroppedStorages dropped;
    for (TensorIds& thread : ids_) {
      thread.clear(dropped);
      thread.release_dropped();
    }
    dropped.release();
    for (size_t index = 0; index < used_; ++index) {
      EXPECT_EQ(storage_at(index)->weak_references, 0);
      EXPECT_EQ(find_storage(storage_at(index)), nullptr);
    }
    ::munmap(arena_, kMaxStorages * kStrideBytes);
  }

  TensorIds& ids(size_t thread) { return ids_[thread]; }

  // A tensor on a new storage.
  SeenTensor fresh() {
    const size_t index = used_.fetch_add(1, std::memory_order_relaxed);
    return {&tensors_.at(index), std::construct_at(storage_at(index)), 0, 1};
  }

  TensorRef produce(size_t thread, const SeenTensor& tensor) {
    return ids(thread).result(tensor, {}, false, TensorIds::next_id());
  }

 private:
  c10::StorageImpl* storage_at(size_t index) const {
    return reinterpret_cast<c10::StorageImpl*>(static_cast<char*>(arena_) + index * kStrideBytes);
  }

  void* arena_ = ::mmap(nullptr, kMaxStorages* kStrideBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  std::atomic<size_t> used_ = 0;
  std::array<at::TensorBase, kMaxStorages> tensors_;
  std::array<TensorIds, kIdThreads> ids_;
};

TEST_F(TensorIdentity, ResultsGetDistinctIdsAndKeepThemWhileOtherStoragesComeAndGo) {
  std::array<std::vector<uint64_t>, kIdThreads> given;
  on_threads([&](size_t thread) {
    std::vector<std::pair<SeenTensor, uint64_t>> kept;
    for (size_t round = 0; round < kIdRounds; ++round) {
      const SeenTensor tensor = fresh();
      const uint64_t id = given[thread].emplace_back(produce(thread, tensor).id);
      if (round % 8 == 0) kept.emplace_back(tensor, id);
      tensor.storage->alive = round % 8 == 0;
      for (const auto& [old, old_id] : kept) {
        const TensorRef found = ids(thread).argument(old);
        ASSERT_EQ(found.id, old_id);
        ASSERT_EQ(found.storage, old_id);
      }
      ids(thread).release_dropped();
    }
  });
  std::set<uint64_t> distinct;
  for (const auto& of_thread : given) distinct.insert(of_thread.begin(), of_thread.end());
  EXPECT_EQ(distinct.size(), kIdThreads * kIdRounds);
}

TEST_F(TensorIdentity, ThreadsThatNamePartsOfOneStorageAtOnceLoseNoName) {
  std::vector<SeenTensor> buckets(kIdRounds);
  for (SeenTensor& bucket : buckets) ids(0).argument(bucket = fresh());
  const auto part_of = [](SeenTensor bucket, size_t thread) {
    bucket.geometry = mix(thread, 1);
    return bucket;
  };
  std::barrier start(kIdThreads);
  on_threads([&](size_t thread) {
    for (const SeenTensor& bucket : buckets) {
      start.arrive_and_wait();
      set_name(part_of(bucket, thread), thread + 1);
      EXPECT_EQ(find_name(part_of(bucket, thread)), thread + 1);
    }
  });
  for (const SeenTensor& bucket : buckets) {
    EXPECT_EQ(find_name(bucket), 0);
    for (size_t thread = 0; thread < kIdThreads; ++thread) {
      EXPECT_EQ(find_name(part_of(bucket, thread)), thread + 1);
    }
  }
}

TEST_F(TensorIdentity, ThreadsThatMeetATensorAndItsViewAtOnceAgreeOnTheirIds) {
  std::array<at::TensorBase, kIdRounds> views;
  std::vector<SeenTensor> shared(kIdRounds);
  for (SeenTensor& tensor : shared) tensor = fresh();
  std::array<std::vector<std::array<uint64_t, 3>>, kIdThreads> seen;
  std::barrier start(kIdThreads);
  on_threads([&](size_t thread) {
    for (size_t round = 0; round < kIdRounds; ++round) {
      const SeenTensor temporary = fresh();
      produce(thread, temporary);
      temporary.storage->alive = false;
      start.arrive_and_wait();
      const TensorRef base = ids(thread).argument(shared[round]);
      const TensorRef view = ids(thread).argument({&views[round], shared[round].storage, 4, 2});
      EXPECT_NE(view.id, base.id);
      EXPECT_EQ(view.storage, base.storage);
      seen[thread].push_back({base.id, base.storage, view.id});
    }
  });
  for (const auto& of_thread : seen) EXPECT_EQ(of_thread, seen[0]);
}

TEST_F(TensorIdentity, AStorageGetsOneEntryAlthoughAnEarlierEntryIsFreedWhileItIsAdded) {
  const SeenTensor dead = fresh();
  const SeenTensor shared = fresh();
  produce(0, dead);
  for (size_t count = 1; count < StoragePins::kYoungStorages; ++count) produce(0, fresh());
  dead.storage->alive = false;

  // Thread 0 has missed `shared`, and is about to free the entry of `dead` and reuse it. Thread 1
  // gets ample time to add `shared` behind that entry, unless it is made to wait.
  TensorRef second{};
  std::jthread other;
  dead.storage->on_sweep = [&] {
    other = std::jthread([&] { second = ids(1).argument(shared); });
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  };
  const TensorRef first = ids(0).argument(shared);
  other.join();
  EXPECT_EQ(first.id, second.id);
  EXPECT_EQ(shared.storage->weak_references, 1);
}

TEST(ViewTable, ALookupThatRacesWithAWriteMissesRatherThanGiveAnotherId) {
  // More tensors than a set has ways, all in one set, so that the threads evict each other's.
  alignas(128) static const std::array<char, 32> impls{};
  constexpr uint64_t kStorage = uint64_t{1} << 40;
  std::atomic<size_t> hits = 0;
  on_threads([&](size_t thread) {
    for (uint64_t round = 0; round < 50 * kIdRounds; ++round) {
      const size_t index = (round * 7 + thread) % impls.size();
      const uint64_t id = 1000 + index;
      const uint64_t key = mix(kStorage, index);
      remember_view(&impls[index], key, id, round);
      remember_geometry(kStorage, 32 * index, id);
      for (const uint64_t found :
           {find_view(&impls[index], key, round), find_geometry(kStorage, 32 * index)}) {
        ASSERT_TRUE(found == id || found == 0) << found;
        hits.fetch_add(found == id ? 1 : 0, std::memory_order_relaxed);
      }
    }
  });
  EXPECT_GT(hits, 0);
}

}  // namespace
}  // namespace torchtap::adapter

// The storage table keeps its overflow entries for reuse. They are reachable only from its buckets,
// which are mapped pages that LeakSanitizer does not search.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:next_entry";
}
