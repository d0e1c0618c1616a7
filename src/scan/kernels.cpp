// The primitives that differ between instruction sets. The rest is in kernel_body.h, which is
// compiled once for each set.
#include "scan/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "scan/elements.h"
#include "scan/hash.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

static_assert(std::endian::native == std::endian::little);

#define TORCHTAP_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define TORCHTAP_BEGIN_TARGET(features) \
  TORCHTAP_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TORCHTAP_END_TARGET TORCHTAP_PRAGMA(clang attribute pop)
#else
#define TORCHTAP_BEGIN_TARGET(features) \
  TORCHTAP_PRAGMA(GCC push_options) TORCHTAP_PRAGMA(GCC target(features))
#define TORCHTAP_END_TARGET TORCHTAP_PRAGMA(GCC pop_options)
#endif

namespace torchtap::scan {
namespace {

// Reads `kBytes` at any alignment into the low end of a word.
template <size_t kBytes>
uint64_t load_word(const std::byte* from) {
  using Bits = std::conditional_t<kBytes <= 2, std::conditional_t<kBytes == 1, uint8_t, uint16_t>,
                                  std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;
  Bits bits = 0;
  std::memcpy(&bits, from, sizeof bits);
  return bits;
}

// SSE2 or NEON.
namespace baseline {

using Words = uint64_t __attribute__((vector_size(16)));
using Doubles = double __attribute__((vector_size(16)));

constexpr bool kConvertsHalves = false;

template <size_t kBytes>
Words load_words(const std::byte* from) {
  return Words{load_word<kBytes>(from), load_word<kBytes>(from + kBytes)};
}

template <Element kReal>
Doubles load_floats(const std::byte* from) {
  uint64_t pair = 0;
  if constexpr (kReal == Element::kF32) pair = load_word<8>(from);
  if constexpr (kReal == Element::kBF16) {
    pair = load_word<2>(from) << 16U | load_word<2>(from + 2) << 48U;
  }
#ifdef __x86_64__
  return _mm_cvtps_pd(__m128(Words{pair, 0}));
#else
  using Floats = float __attribute__((vector_size(8)));
  return __builtin_convertvector(__builtin_bit_cast(Floats, pair), Doubles);
#endif
}

inline Words stir(Words words) {
#if defined(__x86_64__)
  const __m128i exchanged = _mm_shuffle_epi32(__m128i(words), 0xb1);
  return Words(_mm_mul_epu32(__m128i(words), exchanged)) + Words(exchanged);
#elif defined(__aarch64__)
  const auto lanes = uint64x2_t(words);
  const auto exchanged = uint64x2_t(vrev64q_u32(uint32x4_t(words)));
  return Words(vmlal_u32(exchanged, vmovn_u64(lanes), vmovn_u64(exchanged)));
#else
  return Words{scan::stir(words[0]), scan::stir(words[1])};
#endif
}

inline bool any_nan(Doubles values) { return std::isunordered(values[0], values[1]); }

#include "scan/kernel_body.h"

}  // namespace baseline

#ifdef __x86_64__

// Reads `kBytes` at any alignment into the low end of a register.
template <size_t kBytes>
__m128i load_low(const std::byte* from) {
  if constexpr (kBytes == 16) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from));
  } else if constexpr (kBytes == 4) {
    return _mm_cvtsi32_si128(static_cast<int32_t>(load_word<4>(from)));
  } else {
    return _mm_cvtsi64_si128(static_cast<int64_t>(load_word<kBytes>(from)));
  }
}

TORCHTAP_BEGIN_TARGET("avx2,fma,f16c")
namespace avx2 {

using Words = uint64_t __attribute__((vector_size(32)));
using Doubles = double __attribute__((vector_size(32)));

constexpr bool kConvertsHalves = true;

template <size_t kBytes>
Words load_words(const std::byte* from) {
  if constexpr (kBytes == 1) return Words(_mm256_cvtepu8_epi64(load_low<4>(from)));
  if constexpr (kBytes == 2) return Words(_mm256_cvtepu16_epi64(load_low<8>(from)));
  if constexpr (kBytes == 4) return Words(_mm256_cvtepu32_epi64(load_low<16>(from)));
  return Words(_mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from)));
}

template <Element kReal>
Doubles load_floats(const std::byte* from) {
  if constexpr (kReal == Element::kF32) return _mm256_cvtps_pd(__m128(load_low<16>(from)));
  if constexpr (kReal == Element::kF16) return _mm256_cvtps_pd(_mm_cvtph_ps(load_low<8>(from)));
  return _mm256_cvtps_pd(__m128(_mm_unpacklo_epi16(_mm_setzero_si128(), load_low<8>(from))));
}

inline Words stir(Words words) {
  const __m256i exchanged = _mm256_shuffle_epi32(__m256i(words), 0xb1);
  return Words(_mm256_mul_epu32(__m256i(words), exchanged)) + Words(exchanged);
}

// Takes the place of the kernels' own, which needs two instructions here.
inline Doubles offset_weight(Words keys) {
  return Doubles(_mm256_blend_epi16(__m256i(keys), __m256i(Words{} + kBitsOfOne), 0x88));
}

inline bool any_nan(Doubles values) {
  return _mm256_movemask_pd(_mm256_cmp_pd(values, values, _CMP_UNORD_Q)) != 0;
}

#include "scan/kernel_body.h"

}  // namespace avx2
TORCHTAP_END_TARGET

TORCHTAP_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")
namespace avx512 {

using Words = uint64_t __attribute__((vector_size(64)));
using Doubles = double __attribute__((vector_size(64)));

constexpr bool kConvertsHalves = true;

// A full mask costs nothing, and the unmasked intrinsics cause a false warning in GCC 12.
constexpr __mmask8 kAll = 0xff;

inline __m256i load_32_bytes(const std::byte* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from));
}

template <size_t kBytes>
Words load_words(const std::byte* from) {
  if constexpr (kBytes == 1) return Words(_mm512_maskz_cvtepu8_epi64(kAll, load_low<8>(from)));
  if constexpr (kBytes == 2) return Words(_mm512_maskz_cvtepu16_epi64(kAll, load_low<16>(from)));
  if constexpr (kBytes == 4) return Words(_mm512_maskz_cvtepu32_epi64(kAll, load_32_bytes(from)));
  return Words(_mm512_loadu_si512(from));
}

template <Element kReal>
Doubles load_floats(const std::byte* from) {
  __m256 floats{};
  if constexpr (kReal == Element::kF32) floats = __m256(load_32_bytes(from));
  if constexpr (kReal == Element::kF16) floats = _mm256_cvtph_ps(load_low<16>(from));
  if constexpr (kReal == Element::kBF16) {
    floats = __m256(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_low<16>(from)), 16));
  }
  return _mm512_maskz_cvtps_pd(kAll, floats);
}

inline Words stir(Words words) {
  const __m512i exchanged = _mm512_maskz_shuffle_epi32(0xffff, __m512i(words), _MM_PERM_CDAB);
  return Words(_mm512_maskz_mul_epu32(kAll, __m512i(words), exchanged)) + Words(exchanged);
}

inline bool any_nan(Doubles values) {
  return _mm512_cmp_pd_mask(values, values, _CMP_UNORD_Q) != 0;
}

#include "scan/kernel_body.h"

}  // namespace avx512
TORCHTAP_END_TARGET

#endif

}  // namespace

InstructionSet best_instruction_set() {
#ifdef __x86_64__
  // Every CPU with these two also has F16C, which older compilers cannot test for.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
    return wide ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
  }
#endif
  return InstructionSet::kBaseline;
}

Kernel kernel_for(Element real, [[maybe_unused]] InstructionSet instructions) {
  const auto index = static_cast<size_t>(real);
#ifdef __x86_64__
  if (instructions == InstructionSet::kAvx512) return avx512::kKernels[index];
  if (instructions == InstructionSet::kAvx2) return avx2::kKernels[index];
#endif
  return baseline::kKernels[index];
}

}  // namespace torchtap::scan

#undef TORCHTAP_BEGIN_TARGET
#undef TORCHTAP_END_TARGET
#undef TORCHTAP_PRAGMA
