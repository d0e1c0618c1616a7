#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <gtest/gtest.h>
#include <torchtap/torchtap.h>

#include <functional>
#include <string>
#include <vector>

namespace torchtap::testing {

using Names = std::vector<std::string>;

// 0, 1, 2 and so on, as floats.
inline at::Tensor ramp(at::IntArrayRef sizes) {
  return at::arange(c10::multiply_integers(sizes), at::kFloat).view(sizes).clone();
}

// Logs each call, and declines it.
struct Listener : Mode {
  explicit Listener(ModeOptions options = {}) : Mode(std::move(options)) {}
  void handle(Call& call) override { seen.push_back(call.name()); }

  Names seen;
};

// A handler that passes the call on, and changes its one result.
inline Handler then(std::function<at::Tensor(const at::Tensor&)> change) {
  return [change = std::move(change)](Call& call) {
    call.proceed();
    call.set_results({change(call.results()[0].toTensor())});
  };
}

inline Handler then_add(double amount) {
  return then([amount](const at::Tensor& result) { return result.add(amount); });
}

inline ::testing::AssertionResult fails_with(const std::function<void()>& action,
                                             const std::string& phrase) {
  try {
    action();
  } catch (const std::exception& error) {
    if (std::string(error.what()).find(phrase) != std::string::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "it threw: " << error.what();
  }
  return ::testing::AssertionFailure() << "it did not throw";
}

}  // namespace torchtap::testing
