#include "format/tensor_values.h"

#include <bit>
#include <cstring>
#include <limits>

namespace torchtap::format {
namespace {

constexpr size_t kRecentSummaries = 1024;

// A summary's head byte holds three flags, then its form, then these two bits and one more flag.
enum Form : uint8_t { kNoValues, kTicket, kRepeated, kWhole };
constexpr unsigned kFormShift = 3;
constexpr uint8_t kHasNonFinite = 32;
constexpr uint8_t kNarrowRange = 64;

template <typename T>
uint8_t* put_fixed(uint8_t* out, T value) {
  std::memcpy(out, &value, sizeof value);
  return out + sizeof value;
}

bool fits_float(double value) {
  return std::fabs(value) <= std::numeric_limits<float>::max() &&
         static_cast<float>(value) == value;
}

bool same_bits(const Summary& left, const Summary& right) {
  return std::bit_cast<SummaryWords>(left) == std::bit_cast<SummaryWords>(right);
}

}  // namespace

ValuesCodec::Recent& ValuesCodec::recent(uint64_t slot) {
  if (recent_.empty()) recent_.resize(kRecentSummaries);
  return recent_[slot % kRecentSummaries];
}

[[gnu::noinline]] uint8_t* ValuesCodec::put(uint8_t* out, const TensorValues& values,
                                            std::vector<uint64_t>& weighted_sums) {
  out = put_varint(out, uint64_t{values.tensor} << 2 | static_cast<uint64_t>(values.access));
  const auto put_head = [&](Form form, int more = 0) {
    *out++ = static_cast<uint8_t>(values.flags | form << kFormShift | more);
  };
  if (values.state == TensorValues::State::kUnchecked) {
    put_head(kNoValues);
    return out;
  }
  if (values.state == TensorValues::State::kDeferred) {
    put_head(kTicket);
    return put_varint(put_varint(out, values.count), values.ticket);
  }

  const Summary& summary = values.summary;
  Recent& known = recent(summary.hash);
  if (known.count == values.count && same_bits(known.summary, summary)) {
    put_head(kRepeated);
    return put_varint(out, summary.hash % kRecentSummaries);
  }
  known = {values.count, summary};
  weighted_sums.push_back(std::bit_cast<uint64_t>(summary.weighted_sum) >> kWeightedSumDroppedBits);
  const bool narrow = fits_float(summary.min) && fits_float(summary.max);
  put_head(kWhole, (values.non_finite() != 0 ? kHasNonFinite : 0) | (narrow ? kNarrowRange : 0));
  out = put_fixed(put_varint(out, values.count), summary.hash);
  if (values.non_finite() != 0) {
    for (const uint64_t count : {summary.nans, summary.positive_infs, summary.negative_infs}) {
      out = put_varint(out, count);
    }
  }
  for (const double bound : {summary.min, summary.max}) {
    out = narrow ? put_fixed(out, static_cast<float>(bound)) : put_fixed(out, bound);
  }
  return put_fixed(put_fixed(out, summary.sum), summary.sum_of_squares);
}

TensorValues ValuesCodec::read(ByteReader& bytes, std::span<const uint64_t>& weighted_sums) {
  TensorValues values;
  const uint64_t owner = bytes.varint();
  if ((owner & 3) == 3 || owner >> 34 != 0) throw Damage("a summary belongs to no tensor");
  values.tensor = static_cast<uint32_t>(owner >> 2);
  values.access = static_cast<Access>(owner & 3);
  const auto head = bytes.fixed<uint8_t>();
  values.flags = head & (((1U << kFormShift) - 1) | TensorValues::kPartial);

  const auto form = static_cast<Form>(head >> kFormShift & 3);
  if (form == kNoValues) return values;
  values.state = TensorValues::State::kChecked;
  if (form == kRepeated) {
    const Recent& known = recent(bytes.varint());
    values.count = known.count;
    values.summary = known.summary;
    return values;
  }
  values.count = bytes.varint();
  if (form == kTicket) {
    values.state = TensorValues::State::kDeferred;
    values.ticket = bytes.varint();
    return values;
  }

  Summary& summary = values.summary;
  summary.hash = bytes.fixed<uint64_t>();
  if ((head & kHasNonFinite) != 0) {
    for (uint64_t* count : {&summary.nans, &summary.positive_infs, &summary.negative_infs}) {
      *count = bytes.varint();
    }
  }
  for (double* bound : {&summary.min, &summary.max}) {
    *bound = (head & kNarrowRange) != 0 ? bytes.fixed<float>() : bytes.fixed<double>();
  }
  summary.sum = bytes.fixed<double>();
  summary.sum_of_squares = bytes.fixed<double>();
  if (!weighted_sums.empty()) {
    summary.weighted_sum = std::bit_cast<double>(weighted_sums.front() << kWeightedSumDroppedBits);
    weighted_sums = weighted_sums.subspan(1);
  }
  recent(summary.hash) = {values.count, summary};
  return values;
}

}  // namespace torchtap::format
