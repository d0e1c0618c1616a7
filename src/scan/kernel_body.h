// The kernels. kernels.cpp includes this file once for each instruction set, in a namespace that
// supplies `Words`, `Doubles`, `kConvertsHalves`, `load_words`, `load_floats`, `stir` and
// `any_nan`.
//
// Long rows of the commonest types have a faster loop, in run_body.h.
//
// Each real takes a 64-bit lane, both as bits and as a double. A double holds every narrower value
// and its square, so the sums need no scaling.
//
// Vectors must not pass through a lambda or a function of the standard library, std::bit_cast among
// them: those are compiled for the baseline, which passes wide vectors in another way.

using scan::stir;

inline constexpr size_t kLanes = sizeof(Words) / sizeof(uint64_t);

// Reals that are gathered, and checked for being finite, at once.
inline constexpr size_t kBlock = 256;

// Wide types are read faster than the CPU prefetches. A prefetch past the end of the data is
// harmless.
inline constexpr size_t kPrefetchBytes = 2048;

inline double as_double(uint64_t bits) { return __builtin_bit_cast(double, bits); }
inline Doubles as_double(Words bits) { return Doubles(bits); }
inline uint64_t as_bits(double value) { return __builtin_bit_cast(uint64_t, value); }
inline Words as_bits(Doubles values) { return Words(values); }

// In these templates `Bits` is one word or a vector of them.

template <typename Bits>
[[gnu::always_inline]] inline auto offset_weight(Bits key) {
  return as_double((key & kWeightBits) | kBitsOfOne);
}

// An integer becomes the low mantissa bits of a large double, which is then subtracted: before
// AVX-512 no instruction converts 64-bit lanes.
template <Element kReal, typename Bits>
[[gnu::always_inline]] inline auto decode_integer(Bits bits) {
  constexpr Encoding kEncoding = encoding_of(kReal);
  constexpr uint64_t kOffset = kEncoding.kind == Encoding::kSigned ? kEncoding.top_bit() : 0;
  constexpr auto kUnits = std::bit_cast<uint64_t>(0x1p52);
  if constexpr (kEncoding.bytes < 8) {
    return as_double(bits ^ (kUnits | kOffset)) - (0x1p52 + kOffset);
  } else {
    constexpr uint64_t kHighUnits = std::bit_cast<uint64_t>(0x1p84) | kOffset >> 32U;
    constexpr double kExcess = std::bit_cast<double>(kHighUnits) + 0x1p52;
    return (as_double((bits >> 32U) ^ kHighUnits) - kExcess) +
           as_double((bits & 0xffffffff) | kUnits);
  }
}

template <Element kReal, typename Bits>
[[gnu::always_inline]] inline auto decode_short_float(Bits bits) {
  constexpr Encoding kEncoding = encoding_of(kReal);
  constexpr unsigned kShift = 52 - kEncoding.mantissa_bits;
  constexpr uint64_t kRebias = static_cast<uint64_t>(1023 - kEncoding.bias) << 52U;
  constexpr auto kInfinityBits = std::bit_cast<uint64_t>(kInfinity);
  if constexpr (kEncoding.kind == Encoding::kPowerOfTwo) {
    return as_double(bits == kEncoding.all_bits() ? ~Bits{} : (bits << kShift) + kRebias);
  } else {
    constexpr uint64_t kMagnitude = kEncoding.top_bit() - 1;
    constexpr auto kSmallestNormal = std::bit_cast<double>(kRebias + (uint64_t{1} << 52U));
    const auto normal = as_double(((bits & kMagnitude) << kShift) + kRebias);
    // This removes the implicit leading 1. It is less than `normal` exactly when the exponent is 0.
    const auto subnormal = normal + normal - kSmallestNormal;
    Bits value = as_bits(subnormal < normal ? subnormal : normal) & ~(uint64_t{1} << 63U);
    if constexpr (kEncoding.kind == Encoding::kUnsignedZero) {
      value = bits == kEncoding.top_bit() ? ~Bits{} : value;
    } else {
      constexpr unsigned kSpare = kEncoding.kind == Encoding::kIeee ? kEncoding.mantissa_bits : 0;
      constexpr uint64_t kFirstSpecial = kMagnitude >> kSpare << kSpare;
      constexpr auto kLimit = std::bit_cast<double>((kFirstSpecial << kShift) + kRebias);
      value = normal >= kLimit ? value | kInfinityBits : value;
    }
    return as_double(value | (bits & kEncoding.top_bit()) << (64 - 8 * kEncoding.bytes));
  }
}

template <Element kReal, typename Bits>
[[gnu::always_inline]] inline auto decode(Bits bits) {
  if constexpr (kReal == Element::kF64) {
    return as_double(bits);
  } else if constexpr (encoding_of(kReal).is_float()) {
    return decode_short_float<kReal>(bits);
  } else {
    return decode_integer<kReal>(bits);
  }
}

// Any byte but 0 is true.
template <Element kReal, typename Bits>
[[gnu::always_inline]] inline Bits canonical(Bits bits) {
  if constexpr (kReal == Element::kBool) return (bits + 0xffU) >> 8U;
  return bits;
}

template <Element kReal>
[[gnu::always_inline]] inline Words load_bits(const std::byte* from) {
  return canonical<kReal>(load_words<encoding_of(kReal).bytes>(from));
}

template <Element kReal>
[[gnu::always_inline]] inline Doubles load_values(const std::byte* from) {
  if constexpr (kReal == Element::kF32 || kReal == Element::kBF16 ||
                (kReal == Element::kF16 && kConvertsHalves)) {
    return load_floats<kReal>(from);
  } else {
    return decode<kReal>(load_bits<kReal>(from));
  }
}

template <Element kReal>
[[gnu::always_inline]] inline void add_real(const std::byte* from, uint64_t key, Totals& totals) {
  const uint64_t bits = canonical<kReal>(load_word<encoding_of(kReal).bytes>(from));
  totals.hash += stir(stir(bits ^ key));
  double value = 0;
  if constexpr (kReal == Element::kF32) {
    value = std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else {
    value = decode<kReal>(bits);
  }
  if (!encoding_of(kReal).is_float() || std::isfinite(value)) [[likely]] {
    totals.add_finite(value, offset_weight(key));
  } else {
    totals.nans += std::isnan(value) ? 1 : 0;
    totals.positive_infs += value > 0 ? 1 : 0;
    totals.negative_infs += value < 0 ? 1 : 0;
  }
}

struct LaneTotals {
  Words hash;
  Doubles min, max, sum, sum_of_squares, weighted_sum;
};

struct LaneCounts {
  Words finite, positive_infs, negative_infs;
  uint64_t seen;
};

[[gnu::always_inline]] inline void add_finite(Doubles values, Words keys, LaneTotals& lanes) {
  lanes.min = lanes.min < values ? lanes.min : values;
  lanes.max = lanes.max > values ? lanes.max : values;
  lanes.sum += values;
  lanes.sum_of_squares += values * values;
  lanes.weighted_sum += values * offset_weight(keys);
}

[[gnu::always_inline]] inline void add_any(Doubles values, Words keys, LaneTotals& lanes,
                                           LaneCounts& counts) {
  const auto finite = as_double(as_bits(values) & ~(uint64_t{1} << 63U)) < kInfinity;
  const Doubles or_zero = finite ? values : Doubles{};
  const Doubles or_highest = finite ? values : Doubles{} + kInfinity;
  const Doubles or_lowest = finite ? values : Doubles{} - kInfinity;
  lanes.min = lanes.min < or_highest ? lanes.min : or_highest;
  lanes.max = lanes.max > or_lowest ? lanes.max : or_lowest;
  lanes.sum += or_zero;
  lanes.sum_of_squares += or_zero * or_zero;
  lanes.weighted_sum += or_zero * offset_weight(keys);
  // A true lane is -1.
  counts.finite -= Words(finite);
  counts.positive_infs -= Words(values == kInfinity);
  counts.negative_infs -= Words(values == -kInfinity);
  counts.seen += kLanes;
}

inline void add_lanes(const LaneTotals& lanes, Totals& totals) {
#pragma GCC unroll 8
  for (size_t lane = 0; lane < kLanes; ++lane) {
    totals.hash += lanes.hash[lane];
    totals.min = std::min(totals.min, double{lanes.min[lane]});
    totals.max = std::max(totals.max, double{lanes.max[lane]});
    totals.sum += lanes.sum[lane];
    totals.sum_of_squares += lanes.sum_of_squares[lane];
    totals.weighted_sum += lanes.weighted_sum[lane];
  }
}

inline void add_lanes(const LaneCounts& counts, Totals& totals) {
  totals.nans += counts.seen;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    totals.nans -= counts.finite[lane] + counts.positive_infs[lane] + counts.negative_infs[lane];
    totals.positive_infs += counts.positive_infs[lane];
    totals.negative_infs += counts.negative_infs[lane];
  }
}

#include "scan/run_body.h"

// Fills a vector's worth of `out` with one real.
template <size_t kBytes>
[[gnu::always_inline]] inline void repeat(const std::byte* from, std::byte* out) {
  constexpr uint64_t kOnes = ~uint64_t{0} / (~uint64_t{0} >> (64 - 8 * kBytes));
  const Words copies = Words{} + load_word<kBytes>(from) * kOnes;
  std::memcpy(out, &copies, sizeof copies);
}

template <Element kReal>
void scan_walk(const Walk& walk, Totals& totals) {
  constexpr int64_t kBytes = encoding_of(kReal).bytes;
  const Axis row = walk.axes[0];
  const bool in_place = row.stride_bytes == kBytes && !walk.negate;
  // Along a broadcast row one gathered vector is read again and again.
  const bool broadcast = row.stride_bytes == 0;
  const size_t vector_bytes = broadcast ? 0 : kLanes * kBytes;
  alignas(Words) std::array<std::byte, kBlock * kBytes> gathered;

  Words lane_keys{};
#pragma GCC unroll 8
  for (size_t lane = 0; lane < kLanes; ++lane) lane_keys[lane] = lane;
  lane_keys *= row.key_step;
  LaneTotals lanes{Words{},  Doubles{} + kInfinity, Doubles{} - kInfinity, Doubles{}, Doubles{},
                   Doubles{}};
  LaneCounts counts{Words{}, Words{}, Words{}, 0};
  bool all_finite = true;

  RowCursor cursor(walk);
  do {
    uint64_t done = 0;
    if constexpr (kHasRuns<kReal>) {
      while (in_place && all_finite && row.size - done >= kMinRun) {
        constexpr size_t kRealsPerVector = sizeof(Words) / kBytes;
        const size_t count = std::min<uint64_t>(kMaxRun, row.size - done) & -kRealsPerVector;
        const Words keys = lane_keys + (cursor.key() + done * row.key_step);
        LaneTotals copy = lanes;  // So that `lanes` can stay in registers for short rows.
        all_finite = add_run<kReal>(cursor.start() + done * kBytes, count, keys,
                                    kLanes * row.key_step, copy);
        lanes = copy;
        if (all_finite) done += count;
      }
    }
    for (; done < row.size; done += kBlock) {
      const size_t count = std::min<uint64_t>(kBlock, row.size - done);
      const size_t vectors = count / kLanes;
      const uint64_t key = cursor.key() + done * row.key_step;
      const std::byte* block = cursor.start() + static_cast<int64_t>(done) * row.stride_bytes;
      if (!in_place) {
        if (broadcast && !walk.negate) {
          repeat<kBytes>(block, gathered.data());
        } else {
          gather(walk, block, broadcast ? kLanes : count, gathered.data());
        }
        block = gathered.data();
      }

      // A NaN or Inf makes the sum non-finite, so the fast loop need not test each value. Once the
      // sum is non-finite, the careful loop repeats that block and handles all later ones.
      if (all_finite) {
        const LaneTotals before = lanes;
        Words keys = lane_keys + key;
        for (size_t vector = 0; vector < vectors; ++vector, keys += kLanes * row.key_step) {
          const std::byte* from = block + vector * vector_bytes;
          if constexpr (kBytes >= 4) __builtin_prefetch(from + kPrefetchBytes);
          lanes.hash += stir(stir(load_bits<kReal>(from) ^ keys));
          add_finite(load_values<kReal>(from), keys, lanes);
        }
        if (encoding_of(kReal).is_float() && any_nan(lanes.sum * 0)) [[unlikely]] {
          lanes = before;
          all_finite = false;
        }
      }
      if (!all_finite) {
        Words keys = lane_keys + key;
        for (size_t vector = 0; vector < vectors; ++vector, keys += kLanes * row.key_step) {
          const std::byte* from = block + vector * vector_bytes;
          lanes.hash += stir(stir(load_bits<kReal>(from) ^ keys));
          add_any(load_values<kReal>(from), keys, lanes, counts);
        }
      }

      const std::byte* rest = block + vectors * vector_bytes;
      for (size_t index = vectors * kLanes; index < count; ++index, rest += kBytes) {
        add_real<kReal>(rest, key + index * row.key_step, totals);
      }
    }
  } while (cursor.next());

  if (row.size >= kLanes) add_lanes(lanes, totals);
  if (!all_finite) add_lanes(counts, totals);
}

template <size_t... kReals>
constexpr std::array<Kernel, sizeof...(kReals)> list_kernels(std::index_sequence<kReals...>) {
  return {scan_walk<static_cast<Element>(kReals)>...};
}

// The real types come first in `Element`.
inline constexpr auto kKernels =
    list_kernels(std::make_index_sequence<static_cast<size_t>(Element::kC32)>{});
