// What an operator does with the values of its tensors, from its schema, tags and name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "adapter/compat/torch_internals.h"
#include "adapter/record/use.h"

namespace torchtap::adapter {

// How to tell which elements of its first argument an operator touches.
enum class Indexing : uint8_t {
  kNone,       // All of them.
  kResult,     // Its result is a copy of them.
  kSlices,     // (self, dim, index), as index_copy_.
  kRows,       // (self, indices), as embedding_bag.
  kIndexList,  // (self, a list of optional indices and masks), as index_put_.
  kElements,   // (self, dim, index), as scatter_.
  kFlat,       // (self, index), as put_.
};

struct OperatorTraits {
  OperatorTraits() = default;  // Has no traits and no parameters.
  OperatorTraits(const c10::OperatorHandle& handle, const c10::FunctionSchema& schema);

  std::vector<Use> uses;  // By parameter.
  uint64_t flags = 0;     // The kOperator flags.
  bool allocates = false;
  // It returns its argument, which was filled outside the dispatcher, as wait_tensor does.
  bool delivers_values = false;
  bool has_scratch = false;  // Results after the first may hold uninitialised memory.
  bool seeds_backward = false;
  bool uses_generator = false;
  bool can_rerun = false;  // A replay may run it: see computes_on_tensors().
  bool is_kernel = false;  // A compiled kernel, and no operator: see kernel_call.h.
  // It leaves alone all that `uses` says it only reads, and no value of those can fail the device.
  bool reads_only_declared = false;
  bool hands_on = false;      // It gives the program an argument's memory, as numpy() does.
  bool wraps_memory = false;  // Its result can be foreign memory, which it does not read.
  // On large dense tensors on the CPU, it always runs on all of torch's threads.
  bool always_parallel = false;
  Indexing indexing = Indexing::kNone;
  bool overwrites_part = false;
  // The parameter that, unless it is False, makes it combine with what it would overwrite.
  std::optional<size_t> accumulate;
  std::optional<size_t> non_blocking;  // That parameter.

  bool has(uint64_t flag) const { return (flags & flag) != 0; }
};

}  // namespace torchtap::adapter
