// torchtap in a program without Python. It writes tour.ttap, which `torchtap show` reads.
#include <ATen/ops/full.h>
#include <torchtap/torchtap.h>

#include <exception>
#include <iostream>

#include "comparing_tensor.h"
#include "logging_tensor.h"

namespace {

void tour() {
  const at::Tensor x = at::full({2, 2}, 3.0);
  {
    const torchtap::ModeScope scope(torchtap::make_mode(
        [](torchtap::Call& call) { std::cout << "mode: " << call.name() << '\n'; }));
    x.matmul(x).relu();
  }
  {
    const torchtap::Override negated("aten::relu", c10::DispatchKey::CPU, [](torchtap::Call& call) {
      call.proceed();
      call.set_results({call.results()[0].toTensor().neg()});
    });
    std::cout << "override: " << x.relu().sum().item<float>() << '\n';
  }

  const auto log = std::make_shared<std::vector<std::string>>();
  torchtap::wrap<LoggingTensor>(x, log).sin().t();
  for (const std::string& name : *log) std::cout << "logging tensor: " << name << '\n';

  try {
    torchtap::wrap<ComparingTensor>(x, x.to(at::kHalf), 1.0).mul(4).exp();
  } catch (const c10::Error& error) {
    std::cout << "comparing tensor: " << error.msg() << '\n';
  }

  const torchtap::Recorder recorder("tour.ttap", {.force = true, .values = true});
  x.matmul(x).sum();
}

}  // namespace

int main() {
  try {
    tour();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
