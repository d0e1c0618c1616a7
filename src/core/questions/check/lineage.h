// Which tensors hold gradients or parameters, or are computed from them alone, such as DDP's
// buckets and a hand-written update.
#pragma once

#include "core/questions/check/marks.h"

namespace torchtap::questions::check {

// Where a gradient lies. Several can share a storage.
struct GradientPlace {
  uint64_t storage = 0;
  int64_t offset = 0;
};

class Lineage {
 public:
  // Takes operators, after the rules have seen them.
  void see(const CheckedCall& at);

  // Whether the tensor's storage holds a gradient that autograd has stored.
  bool is_gradient(const Operand& tensor);
  // The gradient that the tensor is, or one that it is computed from.
  std::optional<GradientPlace> gradient_behind(const Operand& tensor);
  // Whether the tensor is a parameter, or a copy of some.
  bool holds_parameters(const Operand& tensor);

 private:
  Marks<GradientPlace> gradients_;
  Marks<bool> parameters_;
};

}  // namespace torchtap::questions::check
