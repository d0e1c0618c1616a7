// A wrapper tensor that logs the name of each operator that is called on it.
#pragma once

#include <torchtap/tree.h>
#include <torchtap/wrapper.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

class LoggingTensor : public torchtap::Wrapper {
 public:
  using Log = std::shared_ptr<std::vector<std::string>>;

  LoggingTensor(at::Tensor inner, Log log) : Wrapper({std::move(inner)}), log_(std::move(log)) {}

  void handle(torchtap::Call& call) override {
    log_->push_back(call.name());
    const auto unwrap = [](const at::Tensor& tensor) {
      const auto* logging = torchtap::wrapper_of<LoggingTensor>(tensor);
      return logging != nullptr ? logging->inner().front() : tensor;
    };
    const auto wrap = [this](const at::Tensor& tensor) {
      return torchtap::wrap<LoggingTensor>(tensor.requires_grad() ? tensor.detach() : tensor, log_);
    };
    const torchtap::Values results = call.run(torchtap::map_tensors(call.arguments(), unwrap));
    call.set_results(torchtap::map_tensors(results, wrap));
  }

  std::unique_ptr<Wrapper> rewrap(std::vector<at::Tensor> inner) const override {
    return std::make_unique<LoggingTensor>(std::move(inner.front()), log_);
  }

 private:
  Log log_;
};
