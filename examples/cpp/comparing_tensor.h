// A wrapper of two tensors that runs each operator on both, and throws once they diverge.
#pragma once

#include <torchtap/tree.h>
#include <torchtap/wrapper.h>

#include <memory>
#include <utility>
#include <vector>

class ComparingTensor : public torchtap::Wrapper {
 public:
  ComparingTensor(at::Tensor first, at::Tensor second, double tolerance)
      : Wrapper({std::move(first), std::move(second)}), tolerance_(tolerance) {}

  void handle(torchtap::Call& call) override {
    // The second side runs first, on clones of the plain tensors if the operator mutates any, so
    // that a plain tensor is mutated only once.
    const auto run_side = [&call](size_t side) {
      return call.run(torchtap::map_tensors(call.arguments(), [&](const at::Tensor& tensor) {
        const auto* pair = torchtap::wrapper_of<ComparingTensor>(tensor);
        if (pair != nullptr) return pair->inner()[side];
        return side == 1 && call.schema().is_mutable() ? tensor.clone() : tensor;
      }));
    };
    const std::vector<at::Tensor> seconds = torchtap::tensors_in(run_side(1));
    auto next = seconds.begin();
    call.set_results(torchtap::map_tensors(run_side(0), [&](const at::Tensor& first) {
      const at::Tensor& second = *next++;
      if (first.numel() > 0 && call.name().find("empty") == std::string::npos) {
        const auto gap =
            first.to(at::kDouble).sub(second.to(at::kDouble)).abs().max().item<double>();
        TORCH_CHECK(gap <= tolerance_, call.name(), ": the two sides differ by ", gap);
      }
      return torchtap::wrap<ComparingTensor>(first, second, tolerance_);
    }));
  }

  std::unique_ptr<Wrapper> rewrap(std::vector<at::Tensor> inner) const override {
    return std::make_unique<ComparingTensor>(inner[0], inner[1], tolerance_);
  }

 private:
  double tolerance_;
};
