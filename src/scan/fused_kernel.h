// The scan as one kernel for an accelerator. NVRTC compiles it for CUDA, and any C++ compiler for
// the host, where the tests run it.
//
// A launch has a job for each tensor, and each block of threads works on one job. A thread takes a
// *pack* at a time, which is 32 bytes' worth of one row. The block adds up its threads' sums, and
// the last block of a job to finish adds up the blocks' sums, always in the same order.
//
// Note [Memos]
// Most arguments are results that have just been scanned. The host knows that no call has written
// one since, but not whether an extension's kernel has, and cannot look without waiting. So the
// kernel decides: it hashes a sample of the tensor, and repeats the sums that it has kept only if
// the sample is unchanged and the call that read the tensor has not made a NaN or Inf.
#pragma once

#include "scan/fused_launch.h"

#ifdef __CUDACC__
#define TORCHTAP_UNROLL _Pragma("unroll")
#define TORCHTAP_ROLL _Pragma("unroll 1")
#define TORCHTAP_NOINLINE __noinline__
#else
#include <cmath>
#include <cstring>
#define TORCHTAP_UNROLL
#define TORCHTAP_ROLL
#define TORCHTAP_NOINLINE
#endif

// NOLINTBEGIN(modernize-avoid-c-arrays): NVRTC has no std::array.
namespace torchtap::scan::fused {

inline constexpr unsigned kSampledPacks = 256;

// What the threads of a block share.
struct Shared {
  Job job;
  Axis axes[kMaxAxes];
  Sums sums[kThreads];
  bool last;
};

template <typename To, typename From>
To from_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// A device aligns every real, and loads aligned bytes in one instruction.
template <typename T>
T load(const unsigned char* at) {
#ifdef __CUDACC__
  return *reinterpret_cast<const T*>(at);
#else
  T value;
  memcpy(&value, at, sizeof value);
  return value;
#endif
}

inline uint64_t load_real(const unsigned char* at, unsigned bytes) {
  if (bytes == 1) return *at;
  if (bytes == 2) return load<uint16_t>(at);
  return bytes == 4 ? load<uint32_t>(at) : load<uint64_t>(at);
}

inline double power_of_two(int exponent) {
  return from_bits<double>(static_cast<uint64_t>(exponent + 1023) << 52U);
}

inline Sums no_sums() {
  const double infinity = power_of_two(1024);
  return {0, 0, 0, 0, infinity, -infinity, 0, 0, 0};
}

inline bool is_finite(const Sums& sums) {
  return (sums.nans | sums.positive_infs | sums.negative_infs) == 0;
}

// `other` is volatile if another block has written it, so that no stale cache is read.
template <typename Other>
void merge(Sums& sums, const Other& other) {
  sums.hash += other.hash;
  sums.nans += other.nans;
  sums.positive_infs += other.positive_infs;
  sums.negative_infs += other.negative_infs;
  sums.min = fmin(sums.min, other.min);
  sums.max = fmax(sums.max, other.max);
  sums.sum += other.sum;
  sums.squares += other.squares;
  sums.weighted += other.weighted;
}

inline uint64_t seal_of(const Sums& sums) {
  uint64_t seal = stir(sums.hash + kKeyStep);
  const double reals[] = {sums.min, sums.max, sums.sum, sums.squares, sums.weighted};
  const uint64_t counts[] = {sums.nans, sums.positive_infs, sums.negative_infs};
  for (const double real : reals) seal = seal * kKeyStep + from_bits<uint64_t>(real);
  for (const uint64_t count : counts) seal = seal * kKeyStep + count;
  return seal | 1U;
}

// Adds one real of any encoding, in float64.
inline void add_real(const Encoding& encoding, uint64_t bits, uint64_t key, Sums& sums) {
  if (encoding.kind == Encoding::kBoolean) bits = bits != 0 ? 1 : 0;
  sums.hash += stir(stir(bits ^ key));
  const uint64_t sign = bits & encoding.top_bit();
  const uint64_t magnitude = bits ^ sign;
  const uint64_t highest = encoding.top_bit() - 1;
  double value = 0;
  if (!encoding.is_float()) {
    value = encoding.kind == Encoding::kSigned
                ? static_cast<double>(static_cast<int64_t>(magnitude - sign))
                : static_cast<double>(bits);
  } else {
    const uint64_t infinity = highest >> encoding.mantissa_bits << encoding.mantissa_bits;
    if (encoding.kind == Encoding::kIeee && magnitude == infinity) {
      sums.positive_infs += sign == 0 ? 1 : 0;
      sums.negative_infs += sign == 0 ? 0 : 1;
      return;
    }
    if (encoding.kind == Encoding::kIeee           ? magnitude > infinity
        : encoding.kind == Encoding::kFinite       ? magnitude == highest
        : encoding.kind == Encoding::kUnsignedZero ? bits == encoding.top_bit()
                                                   : bits == encoding.all_bits()) {
      ++sums.nans;
      return;
    }
    if (encoding.kind == Encoding::kPowerOfTwo) {
      value = power_of_two(static_cast<int>(bits) - encoding.bias);
    } else {
      // The same bits in a double's fields, and then the bias corrected. Subnormals come out right.
      value = from_bits<double>((sign != 0 ? uint64_t{1} << 63U : 0) |
                                magnitude << (52 - encoding.mantissa_bits)) *
              power_of_two(1023 - encoding.bias);
    }
  }
  sums.min = fmin(sums.min, value);
  sums.max = fmax(sums.max, value);
  sums.sum += value;
  sums.squares += value * value;
  sums.weighted += value * (from_bits<double>(kBitsOfOne | (key & kWeightBits) << 4U) - 1.5);
}

// These turn the bits of a real into a float32. Any value above `largest` is not finite.

// float32 and bfloat16.
template <unsigned kWidth>
struct WideFloat {
  static constexpr unsigned kBytes = kWidth;
  static constexpr float largest = 3.4e38F;
  float operator()(uint32_t& bits) const { return from_bits<float>(bits << (32 - 8 * kBytes)); }
};

// float16, and the float8 types whose NaNs have the highest magnitudes.
template <unsigned kWidth>
struct NarrowFloat {
  static constexpr unsigned kBytes = kWidth;

  explicit NarrowFloat(const Encoding& encoding)
      : shift(9 + encoding.mantissa_bits - 8 * kBytes),
        mask(0x80000000U | 0x7fffffffU >> shift),
        scale(from_bits<float>(static_cast<uint32_t>(254 - encoding.bias) << 23U)) {
    const unsigned special = encoding.kind == Encoding::kIeee ? 1U << encoding.mantissa_bits : 1;
    auto bits = static_cast<uint32_t>(encoding.top_bit() - 1 - special);
    largest = (*this)(bits);
  }
  float operator()(uint32_t& bits) const {
    const auto spread = static_cast<int32_t>(bits << (32 - 8 * kBytes)) >> shift;
    return from_bits<float>(static_cast<uint32_t>(spread) & mask) * scale;
  }

  unsigned shift;
  uint32_t mask;
  float scale;
  float largest = 0;
};

// bool, uint8 and int8.
struct Byte {
  static constexpr unsigned kBytes = 1;
  static constexpr float largest = 255;

  float operator()(uint32_t& bits) const {
    bits = bits < limit ? bits : limit;
    return static_cast<float>(static_cast<int32_t>((bits ^ sign) - sign));
  }

  uint32_t limit;
  uint32_t sign;
};

// For the encodings that only add_real() handles.
struct Exact {
  static constexpr unsigned kBytes = 0;
};

// Adds a full pack. Most GPUs are slow at float64, so the pack is summed in float32 first. Returns
// false and adds nothing if it has a NaN or Inf, or if its squares are beyond float32's range.
template <typename Decode>
bool add_pack(const Decode& decode, const unsigned char* at, int64_t stride, uint64_t key,
              uint64_t key_step, Sums& sums, float& min, float& max) {
  constexpr unsigned kBytes = Decode::kBytes;
  constexpr unsigned kPerWord = 4 / kBytes;
  struct alignas(16) Words {
    uint32_t word[kPackBytes / 4];
  };
  Words words{};
  if (stride == kBytes && reinterpret_cast<uint64_t>(at) % alignof(Words) == 0) {
    words = load<Words>(at);
  } else {
    TORCHTAP_UNROLL
    for (unsigned index = 0; index < kPackBytes / kBytes; ++index) {
      words.word[index / kPerWord] |= static_cast<uint32_t>(load_real(at + index * stride, kBytes))
                                      << (index % kPerWord * 8 * kBytes);
    }
  }

  uint64_t hash = 0;
  float low = 0;
  float high = 0;
  float sum = 0;
  float squares = 0;
  float weighted = 0;
  TORCHTAP_UNROLL
  for (unsigned index = 0; index < kPackBytes / kBytes; ++index, key += key_step) {
    uint32_t bits = words.word[index / kPerWord] >> (index % kPerWord * 8 * kBytes) &
                    0xffffffffU >> (32 - 8 * kBytes);
    const float value = decode(bits);
    hash += stir(stir(bits ^ key));
    low = index == 0 ? value : fminf(low, value);
    high = index == 0 ? value : fmaxf(high, value);
    sum += value;
    squares += value * value;
    const uint32_t fraction = static_cast<uint32_t>(key >> 25U) & 0x7fffffU;
    weighted += value * (from_bits<float>(0x3f800000U | fraction) - 1.5F);
  }
  const float largest = fmaxf(-low, high);
  if (!(squares < 1e37F) || largest > decode.largest || (largest < 1e-15F && largest != 0)) {
    return false;
  }
  sums.hash += hash;
  min = fminf(min, low);
  max = fmaxf(max, high);
  sums.sum += sum;
  sums.squares += squares;
  sums.weighted += weighted;
  return true;
}

// The sums of the packs `first`, `first + step` and so on.
template <typename Decode>
Sums scan_packs(const Decode& decode, const Job& job, const Axis* axes, uint64_t first,
                uint64_t step) {
  const Axis row = axes[0];
  const unsigned bytes = Decode::kBytes != 0 ? Decode::kBytes : job.encoding.bytes;
  const unsigned reals = kPackBytes / bytes;
  const uint64_t packs_in_row = (row.size + reals - 1) / reals;
  Sums sums = no_sums();
  auto min = static_cast<float>(sums.min);
  auto max = static_cast<float>(sums.max);
  for (uint64_t pack = first; pack < job.packs; pack += step) {
    const unsigned char* at = job.start;
    uint64_t key = job.key;
    uint64_t column = pack;
    if (job.rank > 1) {
      uint64_t rest = pack / packs_in_row;
      column -= rest * packs_in_row;
      TORCHTAP_ROLL
      for (unsigned dim = 1; dim < job.rank; ++dim) {
        const uint64_t outer = dim + 1 < job.rank ? rest / axes[dim].size : 0;
        const uint64_t index = rest - outer * axes[dim].size;
        at += static_cast<int64_t>(index) * axes[dim].stride_bytes;
        key += index * axes[dim].key_step;
        rest = outer;
      }
    }
    column *= reals;
    at += static_cast<int64_t>(column) * row.stride_bytes;
    key += column * row.key_step;
    const auto count = static_cast<unsigned>(row.size - column < reals ? row.size - column : reals);
    if constexpr (Decode::kBytes != 0) {
      if (count == reals &&
          add_pack(decode, at, row.stride_bytes, key, row.key_step, sums, min, max)) {
        continue;
      }
    }
    TORCHTAP_ROLL
    for (unsigned index = 0; index < count; ++index) {
      const uint64_t bits = load_real(at + index * row.stride_bytes, bytes);
      add_real(job.encoding, job.negate ? job.encoding.negate(bits) : bits,
               key + index * row.key_step, sums);
    }
  }
  sums.min = fmin(sums.min, static_cast<double>(min));
  sums.max = fmax(sums.max, static_cast<double>(max));
  return sums;
}

TORCHTAP_NOINLINE inline void scan_thread(const Job& job, const Axis* axes, uint64_t first,
                                          uint64_t step, Sums& sums) {
  const auto scan = [&](const auto& decode) { sums = scan_packs(decode, job, axes, first, step); };
  const Encoding& encoding = job.encoding;
  const unsigned bytes = job.negate ? 0 : encoding.bytes;
  const bool ordered = encoding.kind == Encoding::kIeee || encoding.kind == Encoding::kFinite;
  if (ordered && bytes == 4) return scan(WideFloat<4>());
  if (ordered && bytes == 2 && encoding.bias == 127) return scan(WideFloat<2>());
  if (ordered && bytes == 2) return scan(NarrowFloat<2>(encoding));
  if (ordered && bytes == 1) return scan(NarrowFloat<1>(encoding));
  if (encoding.is_float() || bytes != 1) return scan(Exact());
  scan(Byte{encoding.kind == Encoding::kBoolean ? 1U : 255U,
            encoding.kind == Encoding::kSigned ? 128U : 0U});
}

// A Block tells a thread its place, and has CUDA's primitives:
//
//   index(), thread(), threads()
//   sync()             waits for the block's other threads
//   count(uint32_t&)   increments atomically, between two fences, and returns the new number

// Every thread has put its sums in `shared`. Returns those of the block, to every thread.
template <typename Block>
Sums add_up(const Block& block, Shared& shared) {
  const unsigned thread = block.thread();
  block.sync();
  for (unsigned half = block.threads() / 2; half > 0; half /= 2) {
    if (thread < half) merge(shared.sums[thread], shared.sums[thread + half]);
    block.sync();
  }
  const Sums sums = shared.sums[0];
  block.sync();
  return sums;
}

template <typename Block>
uint64_t hash_sample(const Block& block, Shared& shared) {
  // An odd distance, so that the sample does not stay in the same columns.
  const uint64_t distance = shared.job.packs / kSampledPacks | 1U;
  scan_thread(shared.job, shared.axes, block.thread() * distance, block.threads() * distance,
              shared.sums[block.thread()]);
  return add_up(block, shared).hash;
}

template <typename Block>
void find_job(const Launch& launch, const Block& block, Shared& shared) {
  if (block.thread() == 0) {
    const Job* jobs = launch.jobs != nullptr ? launch.jobs : launch.inline_jobs;
    uint32_t low = 0;
    for (uint32_t high = launch.job_count; high - low > 1;) {
      const uint32_t middle = (low + high) / 2;
      (jobs[middle].first_block <= block.index() ? low : high) = middle;
    }
    shared.job = jobs[low];
  }
  block.sync();
  const Axis* axes = launch.jobs != nullptr ? launch.axes : launch.inline_axes;
  for (unsigned dim = block.thread(); dim < shared.job.rank; dim += block.threads()) {
    shared.axes[dim] = axes[shared.job.first_axis + dim];
  }
  block.sync();
}

// The kernel. Every thread of every block of the launch calls it.
template <typename Block>
void run_block(const Launch& launch, const Block& block, Shared& shared) {
  find_job(launch, block, shared);
  const Job& job = shared.job;
  Workspace& workspace = *launch.workspace;
  const unsigned thread = block.thread();
  const uint64_t part = block.index() - job.first_block;

  // All blocks of a job decide alike: its memo changes only after the last of them has come by.
  if (job.reuses) {
    const Memo& memo = workspace.memos[job.memo];
    const bool suspect = workspace.non_finite_launch >= launch.suspect_launch;
    if (!(suspect && is_finite(memo.sums)) && hash_sample(block, shared) == memo.sample) {
      if (part == 0 && thread == 0) *job.result = {memo.sums, seal_of(memo.sums)};
      return;
    }
  }

  scan_thread(job, shared.axes, part * block.threads() + thread,
              uint64_t{job.blocks} * block.threads(), shared.sums[thread]);
  Sums sums = add_up(block, shared);
  if (job.blocks > 1) {
    uint32_t& finished = workspace.finished_blocks[job.first_partial];
    if (thread == 0) {
      workspace.partials[job.first_partial + part] = sums;
      shared.last = block.count(finished) == job.blocks;
      if (shared.last) finished = 0;
    }
    block.sync();
    if (!shared.last) return;
    const volatile Sums* partials = workspace.partials + job.first_partial;
    sums = no_sums();
    for (unsigned other = thread; other < job.blocks; other += block.threads()) {
      merge(sums, partials[other]);
    }
    shared.sums[thread] = sums;
    sums = add_up(block, shared);
  }

  const uint64_t sample = job.memo != kNoMemo ? hash_sample(block, shared) : 0;
  if (thread != 0) return;
  if (job.memo != kNoMemo) workspace.memos[job.memo] = {sums, sample};
  if (job.reports && !is_finite(sums)) workspace.non_finite_launch = launch.number;
  *job.result = {sums, seal_of(sums)};
}

#ifdef __CUDACC__
struct CudaBlock {
  unsigned index() const { return blockIdx.x; }
  unsigned thread() const { return threadIdx.x; }
  unsigned threads() const { return kThreads; }
  void sync() const { __syncthreads(); }
  uint32_t count(uint32_t& counter) const {
    __threadfence();
    const uint32_t before = atomicAdd(&counter, 1U);
    __threadfence();
    return before + 1;
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, 3)
    torchtap_summarise(const __grid_constant__ Launch launch) {
  __shared__ alignas(Shared) unsigned char shared[sizeof(Shared)];
  run_block(launch, CudaBlock(), *reinterpret_cast<Shared*>(shared));
}
#endif

}  // namespace torchtap::scan::fused
// NOLINTEND(modernize-avoid-c-arrays)
