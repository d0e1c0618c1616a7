// The names of parameters, buffers, gradients and optimizer state, as the recorder passes them to
// the writer.
#pragma once

#include <cstdint>

#include "format/context.h"
#include "format/format.h"

namespace torchtap::format {

struct NameRecord {
  Text name;  // "enc.0.weight.grad"
  TensorKind kind = TensorKind::kParameter;
  bool shard = false;  // The tensor is only this rank's part of what the name stands for.
  uint32_t stem = 0;   // The bytes of `name` that name the parameter or buffer.
  uint32_t model = 0;  // Root models are numbered from 0, in the order of their first calls.
  Text model_class;
};

// Names are numbered from 1 for the life of the process, so that the hot path handles only numbers.
using NameId = uint32_t;
// A program that makes new models without end would otherwise fill the memory.
inline constexpr size_t kMaxProcessNames = size_t{1} << 20;

// Each call adds a name, whose texts must be interned. Returns 0 once the table is full.
NameId add_name(const NameRecord& record);
// Takes no lock.
const NameRecord& name_record(NameId id);

struct NamedTensor {
  uint32_t tensor;  // Its index among the tensors of the arguments, or of the results.
  NameId name;
};

}  // namespace torchtap::format
