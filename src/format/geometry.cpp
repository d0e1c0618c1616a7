#include "format/geometry.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/saturating.h"

namespace torchtap::format {
namespace {

constexpr uint64_t kMaxStorageBytes = uint64_t{1} << 48;
// Each axis that moves at least doubles the elements, so no tensor has more of them.
constexpr size_t kMaxMovingAxes = 48;

}  // namespace

std::optional<Footprint> Geometry::footprint() const {
  const auto is_negative = [](int64_t number) { return number < 0; };
  if (sizes.size() != strides.size() || item_bytes == 0 || begin > kMaxStorageBytes ||
      std::ranges::any_of(sizes, is_negative) || std::ranges::any_of(strides, is_negative)) {
    return std::nullopt;
  }
  if (std::ranges::count(sizes, 0) != 0) return Footprint{begin, begin};
  if (saturating_product(std::array{numel(), item_bytes}) > kMaxStorageBytes) return std::nullopt;

  std::array<std::pair<uint64_t, uint64_t>, kMaxMovingAxes> axes;  // The stride, then the size.
  size_t moving = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && strides[dim] > 0) axes[moving++] = {strides[dim], sizes[dim]};
  }
  std::ranges::sort(std::span(axes).first(moving));
  uint64_t bytes = item_bytes;
  uint64_t pattern = item_bytes;
  bool dense = true;
  for (const auto& [stride, size] : std::span(axes).first(moving)) {
    dense = dense && stride <= bytes / item_bytes;
    bytes = saturating_sum(bytes, saturating_product(std::array{stride, size - 1, item_bytes}));
    pattern = mix(mix(pattern, stride), size);
  }
  if (bytes > kMaxStorageBytes) return std::nullopt;
  return Footprint{begin, begin + bytes, dense ? 0 : pattern | 1};
}

uint64_t Geometry::numel() const {
  return saturating_product({reinterpret_cast<const Word*>(sizes.data()), sizes.size()});
}

bool Geometry::is_row_major() const {
  if (numel() == 0) return true;
  int64_t expected = 1;
  for (size_t dim = sizes.size(); dim-- > 0; expected *= sizes[dim]) {
    if (sizes[dim] != 1 && strides[dim] != expected) return false;
  }
  return true;
}

uint64_t Geometry::start_of_row(uint64_t row) const {
  uint64_t offset = 0;
  for (size_t dim = sizes.empty() ? 0 : sizes.size() - 1; dim-- > 0 && row != 0;) {
    const auto size = static_cast<uint64_t>(sizes[dim]);
    offset += row % size * static_cast<uint64_t>(strides[dim]);
    row /= size;
  }
  return offset * item_bytes;
}

std::vector<uint8_t> Geometry::gather(const uint8_t* first) const {
  if (is_row_major()) return {first, first + numel() * item_bytes};
  std::vector<uint8_t> elements(numel() * item_bytes);
  uint8_t* out = elements.data();
  for_each_element([&](uint64_t at) {
    std::memcpy(out, first + at, item_bytes);
    out += item_bytes;
  });
  return elements;
}

void Geometry::scatter(std::span<const uint8_t> elements, uint8_t* first) const {
  const uint8_t* in = elements.data();
  for_each_element([&](uint64_t at) {
    std::memcpy(first + at, in, item_bytes);
    in += item_bytes;
  });
}

std::vector<uint64_t> indices_of(uint64_t position, std::span<const int64_t> sizes) {
  std::vector<uint64_t> indices(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 0; position /= static_cast<uint64_t>(sizes[dim])) {
    indices[dim] = position % static_cast<uint64_t>(sizes[dim]);
  }
  return indices;
}

bool KnownBytes::contains(const Footprint& part) const {
  if (part.empty()) return true;
  const auto after = runs_.upper_bound(part.begin);
  return (after != runs_.begin() && std::prev(after)->second >= part.end) ||
         std::ranges::find(with_gaps_, part) != with_gaps_.end();
}

bool KnownBytes::overlaps(const Footprint& part) const {
  if (part.empty()) return false;
  const auto after = runs_.lower_bound(part.end);
  return (after != runs_.begin() && std::prev(after)->second > part.begin) ||
         std::ranges::any_of(with_gaps_,
                             [&](const Footprint& known) { return known.overlaps(part); });
}

void KnownBytes::add(const Footprint& part) {
  if (contains(part)) return;
  if (part.gaps != 0) {
    if (with_gaps_.size() == max_with_gaps_) with_gaps_.erase(with_gaps_.begin());
    return with_gaps_.push_back(part);
  }
  Footprint joined = part;
  auto run = runs_.upper_bound(part.begin);
  if (run != runs_.begin() && std::prev(run)->second >= part.begin) --run;
  for (; run != runs_.end() && run->first <= part.end; run = runs_.erase(run)) {
    joined = {std::min(joined.begin, run->first), std::max(joined.end, run->second)};
  }
  runs_.emplace_hint(run, joined.begin, joined.end);
}

void KnownBytes::remove(const Footprint& part) {
  if (part.empty()) return;
  std::erase_if(with_gaps_, [&](const Footprint& known) { return known.overlaps(part); });
  auto run = runs_.upper_bound(part.begin);
  if (run != runs_.begin() && std::prev(run)->second > part.begin) --run;
  while (run != runs_.end() && run->first < part.end) {
    const auto [begin, end] = *run;
    run = runs_.erase(run);
    if (begin < part.begin) runs_.emplace(begin, part.begin);
    if (part.end < end) runs_.emplace(part.end, end);
  }
}

}  // namespace torchtap::format
