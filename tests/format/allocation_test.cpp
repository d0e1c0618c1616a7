#include <gtest/gtest.h>

#include <cstdlib>
#include <new>

#include "support/trace_builder.h"

namespace {
size_t allocations = 0;
}  // namespace

[[gnu::noinline]] void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}

namespace torchtap::test {
namespace {

TEST(Writer, AllocatesNothingForSignaturesItKnows) {
  const TemporaryTrace trace;
  Stream stream(trace);
  const auto write = [&](uint64_t calls) {
    const size_t before = allocations;
    for (uint64_t call = 0; call < calls; ++call) {
      stream.begin("aten::add", call + 1, static_cast<int64_t>(call % 100));
      stream.end(call + 2);
    }
    return allocations - before;
  };
  EXPECT_GT(write(100), 0);
  EXPECT_EQ(write(500'000), 0);
}

}  // namespace
}  // namespace torchtap::test
