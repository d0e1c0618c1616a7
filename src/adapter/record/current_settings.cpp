#include "adapter/record/current_settings.h"

#include <ATen/Context.h>
#include <dlfcn.h>

#include <string>
#include <type_traits>

namespace torchtap::adapter {
namespace {

// at::get_num_threads() would also apply the count to a thread that torch has not set up yet.
uint16_t openmp_threads() {
  static auto* const count =
      reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  return count != nullptr ? static_cast<uint16_t>(count()) : 0;
}

// Context::float32MatmulPrecision() throws if the program has used both of torch's interfaces, so
// each backend is asked. torch 2.9 names backends and operators with strings, later ones with
// enums.
template <typename Precision, typename Backend, typename Op>
Float32Mode float32_mode(Precision (at::Context::*ask)(Backend, Op) const, bool cuda, bool matmul) {
  const at::Context& context = at::globalContext();
  const auto among = [](const auto& found, const auto& tf32, const auto& bfloat16) {
    return found == tf32       ? Float32Mode::kTf32
           : found == bfloat16 ? Float32Mode::kBfloat16
                               : Float32Mode::kFull;
  };
  if constexpr (std::is_enum_v<Precision>) {
    return among(
        (context.*ask)(cuda ? Backend::CUDA : Backend::MKLDNN, matmul ? Op::MATMUL : Op::CONV),
        Precision::TF32, Precision::BF16);
  } else {
    return among((context.*ask)(cuda ? "cuda" : "mkldnn", matmul ? "matmul" : "conv"), "tf32",
                 "bf16");
  }
}

}  // namespace

Settings current_settings() {
  const at::Context& context = at::globalContext();
  constexpr auto kAsk = &at::Context::float32Precision;
  return {openmp_threads(),
          float32_mode(kAsk, false, true),
          float32_mode(kAsk, true, true),
          float32_mode(kAsk, true, false),
          context.deterministicAlgorithms(),
          context.userEnabledMkldnn(),
          context.benchmarkCuDNN()};
}

}  // namespace torchtap::adapter
