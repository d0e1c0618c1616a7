// The part of parameter-not-updated for a layer in a plain list, which belongs to no model.
//
// Its parameters have no names, and no zero_grad() reaches them. So their gradients grow over the
// steps, and nothing reads them. The same holds for an input that requires a gradient, so there
// must also be a tensor of that shape that was made as a layer's parameters are.
#pragma once

#include "core/questions/check/rule.h"

namespace torchtap::questions::check {

// A GAN or an actor and its critic may take a step to reach each of their optimizers.
inline constexpr uint64_t kStepsWithoutUpdate = 2;

class UnnamedParameters {
 public:
  explicit UnnamedParameters(CheckedRun& run) : run_(run) {}

  void see(const CheckedCall& at);
  void finish(Verdict& verdict);

 private:
  void see_gradient(const CheckedCall& at);
  void see_forward(const CheckedCall& at);

  CheckedRun& run_;
  Marks<bool> constructed_;
  RecentMap<CallKey> uses_{size_t{1} << 16};  // Of those, by process and shape.
  Marks<uint64_t> unread_;                    // Gradients, with the optimizer steps before them.
  std::map<uint64_t, Finding> growing_;       // By the gradient's storage.
};

}  // namespace torchtap::questions::check
