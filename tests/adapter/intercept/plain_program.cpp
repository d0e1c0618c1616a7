// A libtorch program that knows nothing of torchtap.
#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>

#include <cstdio>
#include <cstdlib>

int main() {  // NOLINT(bugprone-exception-escape)
  const at::Tensor x = at::ones({2, 2}).requires_grad_();
  x.matmul(x).sum().backward();
  std::printf("%g %s\n", x.grad().sum().item<double>(),
              std::getenv("LD_PRELOAD") != nullptr ? "preloaded" : "clean");
  return 3;
}
