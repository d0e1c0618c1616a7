#include "adapter/record/current_settings.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <dlfcn.h>

#include <algorithm>
#include <limits>
#include <string>
#include <type_traits>

#include "adapter/compat/torch_internals.h"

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

template <typename Precision, typename Backend, typename Op>
void set_float32_mode(Precision (at::Context::*ask)(Backend, Op) const, bool cuda, bool matmul,
                      Float32Mode mode) {
  if (float32_mode(ask, cuda, matmul) == mode) return;
  const auto among = [mode](auto full, auto tf32, auto bfloat16) {
    return mode == Float32Mode::kTf32 ? tf32 : mode == Float32Mode::kBfloat16 ? bfloat16 : full;
  };
  if constexpr (std::is_enum_v<Precision>) {
    at::globalContext().setFloat32Precision(
        cuda ? Backend::CUDA : Backend::MKLDNN, matmul ? Op::MATMUL : Op::CONV,
        among(Precision::NONE, Precision::TF32, Precision::BF16));
  } else {
    at::globalContext().setFloat32Precision(
        cuda ? "cuda" : "mkldnn", matmul ? "matmul" : "conv",
        among(Precision("none"), Precision("tf32"), Precision("bf16")));
  }
}

// torch can set this mode of the thread's floating-point unit, but cannot read it.
bool flushes_denormals() {
#ifdef __x86_64__
  constexpr unsigned kFlushToZero = 0x8000;
  return (__builtin_ia32_stmxcsr() & kFlushToZero) != 0;
#else
  const volatile float smallest = std::numeric_limits<float>::min();
  return smallest / 2 == 0;
#endif
}

uint8_t autocast_of(c10::DeviceType device) {
  if (!at::autocast::is_autocast_enabled(device)) return 0;
  return static_cast<uint8_t>(1 + static_cast<int>(at::autocast::get_autocast_dtype(device)));
}

c10::ScalarType floating_type(int code) {
  const auto type = static_cast<c10::ScalarType>(code);
  TORCH_CHECK(c10::isFloatingType(type), "dtype ", code, " is not a floating-point type");
  return type;
}

void set_autocast(c10::DeviceType device, uint8_t mode) {
  at::autocast::set_autocast_enabled(device, mode != 0);
  if (mode != 0) at::autocast::set_autocast_dtype(device, floating_type(mode - 1));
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

KernelModes current_kernel_modes() {
  const at::Context& context = at::globalContext();
  return {static_cast<uint8_t>(c10::get_default_dtype_as_scalartype()),
          autocast_of(c10::kCPU),
          autocast_of(c10::kCUDA),
          flushes_denormals(),
          context.userEnabledCuDNN(),
          context.deterministicCuDNN(),
          context.userEnabledNNPACK()};
}

void apply_settings(const Settings& settings) {
  constexpr uint16_t kMaxThreads = 1024;
  at::Context& context = at::globalContext();
  const uint16_t threads = std::min(settings.threads, kMaxThreads);
  if (threads != 0 && threads != at::get_num_threads()) at::set_num_threads(threads);
  constexpr auto kAsk = &at::Context::float32Precision;
  set_float32_mode(kAsk, false, true, settings.cpu_matmul);
  set_float32_mode(kAsk, true, true, settings.cuda_matmul);
  set_float32_mode(kAsk, true, false, settings.cuda_convolution);
  context.setDeterministicAlgorithms(settings.deterministic,
                                     context.deterministicAlgorithmsWarnOnly());
  context.setUserEnabledMkldnn(settings.mkldnn);
  context.setBenchmarkCuDNN(settings.cudnn_benchmark);
}

void apply_kernel_modes(const KernelModes& modes) {
  at::Context& context = at::globalContext();
  c10::set_default_dtype(c10::scalarTypeToTypeMeta(floating_type(modes.default_dtype)));
  set_autocast(c10::kCPU, modes.cpu_autocast);
  set_autocast(c10::kCUDA, modes.cuda_autocast);
  if (modes.flushes_denormals != flushes_denormals()) {
    at::Context::setFlushDenormal(modes.flushes_denormals);
  }
  context.setUserEnabledCuDNN(modes.cudnn);
  context.setDeterministicCuDNN(modes.cudnn_deterministic);
  context.setUserEnabledNNPACK(modes.nnpack);
}

}  // namespace torchtap::adapter
