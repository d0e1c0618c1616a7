// The kernels' loop for a *run*: many adjacent reals of one of the commonest types. kernel_body.h
// includes this file, and has the loop for everything else.
//
// A scan is limited by arithmetic, not by memory, and the hash takes over half of it. So this loop
// saves instructions on the rest, and keeps the vector units busy:
// - The range is found in the reals' own width, a whole vector at a time.
// - For bool, every total but the weighted sum follows from a count.
// - The hash's rounds are pipelined, so that no instruction waits for the one before it.

// A shorter run does not repay setting up. A longer one would repeat more work at a NaN or Inf.
inline constexpr size_t kMinRun = 256;
inline constexpr size_t kMaxRun = 4096;

template <Element kReal>
inline constexpr bool kHasRuns = kReal == Element::kF32 || kReal == Element::kF16 ||
                                 kReal == Element::kBF16 || kReal == Element::kBool;

// A vector enters in one step, is stirred in the next, and is stirred again and added in the third.
// The stages start as zeros, which add nothing.
struct HashPipeline {
  Words entered, stirred, sum;
};

[[gnu::always_inline]] inline void advance(HashPipeline& hash, Words next) {
  hash.sum += stir(hash.stirred);
  hash.stirred = stir(hash.entered);
  hash.entered = next;
}

[[gnu::always_inline]] inline Words drain(const HashPipeline& hash) {
  return hash.sum + stir(hash.stirred) + stir(stir(hash.entered));
}

using Floats = float __attribute__((vector_size(sizeof(Words))));
using Halves = uint16_t __attribute__((vector_size(sizeof(Words))));
using SignedHalves = int16_t __attribute__((vector_size(sizeof(Words))));

// Vectors of reals as they lie in memory, among which are the least and the greatest so far.
struct FloatExtremes {
  Floats least, greatest;
};

// As integers, 16-bit floats of one sign are in the order of their magnitudes. So an extreme is the
// largest positive one, the largest negative one, or the smallest of all if they have one sign.
struct HalfExtremes {
  SignedHalves largest_positive;
  Halves largest_negative, smallest;
};

[[gnu::always_inline]] inline Words load_vector(const std::byte* from) {
  Words vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

[[gnu::always_inline]] inline void start(Words vector, FloatExtremes& extremes) {
  extremes = {Floats(vector), Floats(vector)};
}

[[gnu::always_inline]] inline void start(Words vector, HalfExtremes& extremes) {
  extremes = {SignedHalves(vector), Halves(vector), Halves(vector)};
}

[[gnu::always_inline]] inline void include(Words vector, FloatExtremes& extremes) {
  const auto reals = Floats(vector);
  extremes.least = extremes.least < reals ? extremes.least : reals;
  extremes.greatest = extremes.greatest > reals ? extremes.greatest : reals;
}

[[gnu::always_inline]] inline void include(Words vector, HalfExtremes& extremes) {
  const auto bits = Halves(vector);
  const auto with_sign = SignedHalves(bits);
  const HalfExtremes old = extremes;
  extremes.largest_positive = old.largest_positive > with_sign ? old.largest_positive : with_sign;
  extremes.largest_negative = old.largest_negative > bits ? old.largest_negative : bits;
  extremes.smallest = old.smallest < bits ? old.smallest : bits;
}

// Adds `count` reals, which fill whole vectors as they lie in memory. `keys` are those of the first
// ones, and `step` leads to those of the next. If a real is NaN or Inf, it adds none and returns
// false.
template <Element kReal>
[[gnu::noinline]] bool add_run(const std::byte* from, size_t count, Words keys, uint64_t step,
                               LaneTotals& lanes) {
  constexpr size_t kBytes = encoding_of(kReal).bytes;
  constexpr size_t kStepBytes = kLanes * kBytes;
  std::conditional_t<kBytes == 4, FloatExtremes, HalfExtremes> extremes;
  start(load_vector(from), extremes);
  HashPipeline hash{};
  Doubles sum{};
  Doubles sum_of_squares{};
  Doubles weighted_sum{};
  for (const std::byte* end = from + count * kBytes; from != end; from += sizeof(Words)) {
    __builtin_prefetch(from + kPrefetchBytes);
    include(load_vector(from), extremes);
#pragma GCC unroll 4
    for (size_t at = 0; at < sizeof(Words); at += kStepBytes, keys += step) {
      advance(hash, load_bits<kReal>(from + at) ^ keys);
      const Doubles values = load_values<kReal>(from + at);
      sum += values;
      sum_of_squares += values * values;
      weighted_sum += values * offset_weight(keys);
    }
  }
  if (any_nan(sum * 0)) return false;

  const auto found = extremes;  // The loop's own stay in registers.
  for (size_t at = 0; at < sizeof found; at += kStepBytes) {
    const Doubles values = load_values<kReal>(reinterpret_cast<const std::byte*>(&found) + at);
    lanes.min = lanes.min < values ? lanes.min : values;
    lanes.max = lanes.max > values ? lanes.max : values;
  }
  lanes.hash += drain(hash);
  lanes.sum += sum;
  lanes.sum_of_squares += sum_of_squares;
  lanes.weighted_sum += weighted_sum;
  return true;
}

template <>
[[gnu::noinline]] inline bool add_run<Element::kBool>(const std::byte* from, size_t count,
                                                      Words keys, uint64_t step,
                                                      LaneTotals& lanes) {
  using Bytes = uint8_t __attribute__((vector_size(sizeof(Words))));
  alignas(Words) std::array<std::byte, kMaxRun> zeros_and_ones;
  for (size_t at = 0; at < count; at += sizeof(Words)) {
    const Bytes bytes = Bytes(Bytes(load_vector(from + at)) != 0) & 1;
    std::memcpy(&zeros_and_ones[at], &bytes, sizeof bytes);
  }

  HashPipeline hash{};
  Words trues{};
  Doubles twice_weighted_sum{};
#pragma GCC unroll 2
  for (size_t at = 0; at < count; at += kLanes, keys += step) {
    __builtin_prefetch(from + at + kMaxRun);
    const Words bits = load_words<1>(&zeros_and_ones[at]);
    advance(hash, bits ^ keys);
    trues += bits;
    twice_weighted_sum += as_double(bits << 62U) * offset_weight(keys);  // 0 or 2.
  }

  const Doubles sum = decode<Element::kU32>(trues);
  const size_t per_lane = count / kLanes;
  const Doubles least = sum == static_cast<double>(per_lane) ? Doubles{} + 1 : Doubles{};
  const Doubles greatest = sum > 0 ? Doubles{} + 1 : Doubles{};
  lanes.hash += drain(hash);
  lanes.min = lanes.min < least ? lanes.min : least;
  lanes.max = lanes.max > greatest ? lanes.max : greatest;
  lanes.sum += sum;
  lanes.sum_of_squares += sum;
  lanes.weighted_sum += twice_weighted_sum * 0.5;
  return true;
}
