// What an operator does with the values of its tensors, from its schema, tags and name.
#pragma once

#include <cstdint>
#include <vector>

#include "adapter/compat/torch_internals.h"

namespace torchtap::adapter {

enum class Use : uint8_t {
  kIgnored,  // Only its shape, dtype or storage matters.
  kRead,
  kMutated,
  kOverwritten,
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

  bool has(uint64_t flag) const { return (flags & flag) != 0; }
};

}  // namespace torchtap::adapter
