#include "adapter/device/operator_scan.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "adapter/device/tensor_memory.h"
#include "scan/elements.h"
#include "scan/hash.h"
#include "scan/totals.h"

namespace torchtap::adapter {
namespace operator_scan {
namespace {

using scan::Encoding;

// Reals per chunk. A temporary takes up to 8 bytes per real, and at most five exist at once.
constexpr int64_t kChunkReals = 1U << 21U;

// The fields of Summary in order. The doubles are stored as their bits.
enum Field : uint8_t {
  kHash,
  kNans,
  kPositiveInfs,
  kNegativeInfs,
  kMin,
  kMax,
  kSum,
  kSquares,
  kWeightedSum
};
static_assert(kWeightedSum + 1 == kPackedSummaryWords);

c10::ScalarType integer_of_width(unsigned bytes) {
  if (bytes == 1) return c10::kChar;
  if (bytes == 2) return c10::kShort;
  return bytes == 4 ? c10::kInt : c10::kLong;
}

// Views the tensor's memory as signed integers, one per real. Operators on this view work whichever
// dtypes a backend supports, and do not copy the tensor to resolve a conjugate or negative bit.
at::Tensor view_bits(const at::Tensor& tensor, const Encoding& encoding) {
  const int64_t parts = tensor.is_complex() ? 2 : 1;
  c10::SmallVector<int64_t, 8> sizes;
  c10::SmallVector<int64_t, 8> strides;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) == 1) continue;
    sizes.push_back(tensor.size(dim));
    strides.push_back(tensor.stride(dim) * parts);
  }
  if (parts == 2) {
    sizes.push_back(2);
    strides.push_back(1);
  }
  // as_strided throws if the storage is too small.
  return tensor_on(*tensor.storage().unsafeGetStorageImpl(), integer_of_width(encoding.bytes))
      .as_strided(sizes, strides, tensor.storage_offset() * parts);
}

// Encoding::negate, in place.
void negate_bits(const at::Tensor& bits, const Encoding& encoding) {
  const auto sign = static_cast<int64_t>(0 - encoding.top_bit());
  if (encoding.kind == Encoding::kSigned || encoding.kind == Encoding::kUnsigned) {
    bits.neg_();
  } else if (encoding.kind == Encoding::kUnsignedZero) {
    const auto magnitude = static_cast<int64_t>(encoding.top_bit() - 1);
    bits.copy_(bits.where(bits.bitwise_and(magnitude).eq(0), bits.bitwise_xor(sign)));
  } else if (encoding.kind == Encoding::kIeee || encoding.kind == Encoding::kFinite) {
    bits.bitwise_xor_(sign);
  }
}

// scan::stir, in place: low * (high + 2^32) + high.
void stir_words(const at::Tensor& words) {
  constexpr int64_t kLowHalf = 0xffffffff;
  const at::Tensor high = words.bitwise_right_shift(32).bitwise_and_(kLowHalf);
  words.bitwise_and_(kLowHalf).mul_(high.add(kLowHalf + 1)).add_(high);
}

class ChunkedScan {
 public:
  ChunkedScan(const at::Tensor& tensor, Element element)
      : encoding_(scan::encoding_of(element)),
        real_type_(c10::toRealValueType(tensor.scalar_type())),
        negative_(tensor.is_neg()),
        conjugate_(tensor.is_conj() && tensor.is_complex()) {
    add(view_bits(tensor, encoding_));
  }

  at::Tensor packed() const {
    if (chunks_.size() == 1) return chunks_.front();
    const at::Tensor words = at::stack(chunks_);
    const at::Tensor doubles = words.view(c10::kDouble);
    const at::Tensor moments =
        at::cat({doubles.slice(1, kMin, kMax).amin(0), doubles.slice(1, kMax, kSum).amax(0),
                 doubles.slice(1, kSum).sum(0)});
    return at::cat({words.slice(1, kHash, kMin).sum(0), moments.view(c10::kLong)});
  }

 private:
  // Cuts along the outer dimensions, so the chunks come in row-major order.
  void add(const at::Tensor& bits) {
    if (bits.numel() <= kChunkReals) return add_chunk(bits.reshape(-1));
    const int64_t rows = bits.size(0);
    const int64_t step = kChunkReals / (bits.numel() / rows);
    for (int64_t row = 0; row < rows; row += std::max<int64_t>(step, 1)) {
      add(step == 0 ? bits.select(0, row) : bits.slice(0, row, row + step));
    }
  }

  void add_chunk(at::Tensor bits) {
    if (negative_ || conjugate_) bits = bits.clone();
    if (negative_) negate_bits(bits, encoding_);
    if (conjugate_) negate_bits(bits.slice(0, 1, std::nullopt, 2), encoding_);
    if (encoding_.kind == Encoding::kBoolean) bits = bits.ne(0);

    const at::Tensor hash = hash_of(bits);
    chunks_.push_back(encoding_.is_float() ? pack_floats(hash, bits) : pack_integers(hash, bits));
    position_ += bits.numel();
  }

  at::Tensor zero_extended(const at::Tensor& bits) const {
    if (encoding_.bytes == 8) return bits;
    return bits.to(c10::kLong).bitwise_and_(static_cast<int64_t>(encoding_.all_bits()));
  }

  // The keys of the current chunk.
  at::Tensor keys_like(const at::Tensor& chunk) const {
    return at::arange(position_ + 1, position_ + 1 + chunk.numel(),
                      chunk.options().dtype(c10::kLong))
        .mul_(static_cast<int64_t>(scan::kKeyStep));
  }

  at::Tensor weighted_sum_of(const at::Tensor& finite) const {
    return keys_like(finite)
        .bitwise_and_(static_cast<int64_t>(scan::kWeightBits))
        .bitwise_or_(static_cast<int64_t>(scan::kBitsOfOne))
        .view(c10::kDouble)
        .mul_(finite)
        .sum();
  }

  at::Tensor hash_of(const at::Tensor& bits) const {
    const at::Tensor words = keys_like(bits).bitwise_xor_(zero_extended(bits));
    stir_words(words);
    stir_words(words);
    return words.sum();
  }

  at::Tensor pack_integers(const at::Tensor& hash, at::Tensor bits) const {
    if (encoding_.kind == Encoding::kUnsigned) {
      bits = encoding_.bytes == 8 ? bits.view(c10::kUInt64) : zero_extended(bits);
    }
    const at::Tensor values = bits.to(c10::kDouble);
    const auto [min, max] = values.aminmax();
    const at::Tensor none = at::zeros({}, hash.options());
    return pack({hash, none, none, none}, min, max, values);
  }

  at::Tensor pack_floats(const at::Tensor& hash, const at::Tensor& bits) const {
    using scan::kInfinity;
    const at::Tensor values = bits.view(real_type_).to(c10::kDouble);
    const at::Tensor or_zero = values.nan_to_num(0, 0, 0);
    const at::Tensor special = values.ne(or_zero);
    const at::Tensor min = values.masked_fill(special, kInfinity).min();
    const at::Tensor max = values.masked_fill(special, -kInfinity).max();
    return pack(
        {hash, values.isnan().sum(), values.eq(kInfinity).sum(), values.eq(-kInfinity).sum()}, min,
        max, or_zero);
  }

  at::Tensor pack(std::vector<at::Tensor> words, const at::Tensor& min, const at::Tensor& max,
                  const at::Tensor& finite) const {
    // Not dot(): cuBLAS would allocate a workspace, and may refuse to run in deterministic mode.
    for (const at::Tensor& moment :
         {min, max, finite.sum(), finite.mul(finite).sum(), weighted_sum_of(finite)}) {
      words.push_back(moment.view(c10::kLong));
    }
    return at::stack(words);
  }

  Encoding encoding_;
  c10::ScalarType real_type_;
  bool negative_;
  bool conjugate_;
  int64_t position_ = 0;
  std::vector<at::Tensor> chunks_;
};

}  // namespace
}  // namespace operator_scan

std::optional<Element> element_of(c10::ScalarType type) {
  using c10::ScalarType;
  switch (type) {
    case ScalarType::Bool:
      return Element::kBool;
    case ScalarType::Byte:
    case ScalarType::QUInt8:
      return Element::kU8;
    case ScalarType::Char:
    case ScalarType::QInt8:
      return Element::kI8;
    case ScalarType::UInt16:
      return Element::kU16;
    case ScalarType::Short:
      return Element::kI16;
    case ScalarType::UInt32:
      return Element::kU32;
    case ScalarType::Int:
    case ScalarType::QInt32:
      return Element::kI32;
    case ScalarType::UInt64:
      return Element::kU64;
    case ScalarType::Long:
      return Element::kI64;
    case ScalarType::Float8_e4m3fn:
      return Element::kF8E4M3fn;
    case ScalarType::Float8_e4m3fnuz:
      return Element::kF8E4M3fnuz;
    case ScalarType::Float8_e5m2:
      return Element::kF8E5M2;
    case ScalarType::Float8_e5m2fnuz:
      return Element::kF8E5M2fnuz;
    case ScalarType::Float8_e8m0fnu:
      return Element::kF8E8M0fnu;
    case ScalarType::Half:
      return Element::kF16;
    case ScalarType::BFloat16:
      return Element::kBF16;
    case ScalarType::Float:
      return Element::kF32;
    case ScalarType::Double:
      return Element::kF64;
    case ScalarType::ComplexHalf:
      return Element::kC32;
    case ScalarType::ComplexFloat:
      return Element::kC64;
    case ScalarType::ComplexDouble:
      return Element::kC128;
    default:
      return std::nullopt;
  }
}

at::Tensor summarise_with_operators(const at::Tensor& tensor) {
  const std::optional<Element> element = element_of(tensor.scalar_type());
  if (!element) C10_THROW_ERROR(TypeError, c10::str("cannot summarise ", tensor.scalar_type()));
  if (tensor.numel() == 0) {
    return at::zeros({kPackedSummaryWords}, at::device(tensor.device()).dtype(c10::kLong));
  }
  return operator_scan::ChunkedScan(tensor, *element).packed();
}

Summary unpack_summary(const int64_t* words) {
  std::array<int64_t, kPackedSummaryWords> packed{};
  std::copy_n(words, packed.size(), packed.begin());
  scan::Totals totals;
  static_cast<Summary&>(totals) = std::bit_cast<Summary>(packed);
  return totals.finish();
}

}  // namespace torchtap::adapter
