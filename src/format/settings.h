// The global settings of torch that change what a kernel computes from the same inputs.
#pragma once

#include <cstdint>
#include <optional>

#include "base/layers.h"

namespace torchtap::format {

// What a float32 matrix product or convolution may round its inputs to.
enum class Float32Mode : uint8_t { kFull, kTf32, kBfloat16 };

struct Settings {
  uint16_t threads = 0;  // Of OpenMP. 0 if torch was built without it.
  Float32Mode cpu_matmul{};
  Float32Mode cuda_matmul{};
  Float32Mode cuda_convolution{};
  bool deterministic = false;
  bool mkldnn = false;
  bool cudnn_benchmark = false;

  // Never 0, which stands for unknown settings.
  constexpr uint64_t pack() const {
    const auto bits = [](auto field, unsigned at) { return static_cast<uint64_t>(field) << at; };
    return 1 | bits(deterministic, 1) | bits(mkldnn, 2) | bits(cudnn_benchmark, 3) |
           bits(cpu_matmul, 4) | bits(cuda_matmul, 6) | bits(cuda_convolution, 8) |
           bits(threads, 10);
  }
  static constexpr Settings unpack(uint64_t bits) {
    const auto mode = [bits](unsigned at) { return static_cast<Float32Mode>(bits >> at & 3); };
    return {static_cast<uint16_t>(bits >> 10),
            mode(4),
            mode(6),
            mode(8),
            (bits & 2) != 0,
            (bits & 4) != 0,
            (bits & 8) != 0};
  }
};

// More state that kernels read. Only a replayable trace has it, in the upper bits of its settings.
struct KernelModes {
  static constexpr unsigned kFirstBit = 26;

  uint8_t default_dtype = 0;
  // 1 plus the dtype, or 0 if autocast is off. It applies to the calls that a kernel makes.
  uint8_t cpu_autocast = 0;
  uint8_t cuda_autocast = 0;
  bool flushes_denormals = false;
  bool cudnn = false;
  bool cudnn_deterministic = false;
  bool nnpack = false;

  constexpr uint64_t pack() const {
    const auto bits = [](auto field, unsigned at) { return static_cast<uint64_t>(field) << at; };
    return (1 | bits(flushes_denormals, 1) | bits(cudnn, 2) | bits(cudnn_deterministic, 3) |
            bits(nnpack, 4) | bits(default_dtype, 5) | bits(cpu_autocast, 12) |
            bits(cuda_autocast, 19))
           << kFirstBit;
  }
  static constexpr std::optional<KernelModes> unpack(uint64_t settings) {
    const uint64_t bits = settings >> kFirstBit;
    if ((bits & 1) == 0) return std::nullopt;
    const auto dtype = [bits](unsigned at) { return static_cast<uint8_t>(bits >> at & 0x7f); };
    return KernelModes{dtype(5),        dtype(12),       dtype(19),       (bits & 2) != 0,
                       (bits & 4) != 0, (bits & 8) != 0, (bits & 16) != 0};
  }
};

}  // namespace torchtap::format
