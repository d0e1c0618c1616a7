// A tensor of a call as a replay needs it, and its elements in the host's memory.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/reader/call.h"
#include "format/geometry.h"
#include "scan/elements.h"

namespace torchtap::replay {

// It points into the words that describe the tensor.
struct Operand {
  Value type;
  std::string_view dtype;
  Element element{};
  Geometry geometry;
  Footprint footprint;
  uint64_t storage = 0;  // See storage_key().

  // None unless it is a plain tensor with data, of a dtype that summaries know, and of a sane size.
  static std::optional<Operand> of(const Call& call, const Value& type, int64_t offset,
                                   uint64_t storage);

  DeviceCode device() const { return type.tensor().device; }
  int64_t offset() const { return static_cast<int64_t>(geometry.begin / geometry.item_bytes); }
  bool has(TensorType::Flag flag) const { return (type.tensor().flags & flag) != 0; }
  bool is_float() const { return encoding_of(element).is_float(); }
  bool is_complex() const { return real_of(element) != element; }
  uint64_t reals() const { return geometry.numel() * (is_complex() ? 2 : 1); }
  bool has_layout_of(const Operand& other) const;

  std::vector<uint64_t> position_of(uint64_t real) const;  // The indices of its element.

  // For each of these, `first` is the address of the first element.
  Summary summarise(const uint8_t* first) const;
  // Its reals in row-major order, with the lazy bits applied.
  template <typename Real>
  void read(const uint8_t* first, std::span<Real> out) const;
  // Moves each real by a random number of steps to a neighbouring value, as if it had been rounded
  // otherwise. `steps` is their root mean square. 0, 1 and -1 are taken to be exact.
  void perturb(uint8_t* first, double steps, uint64_t seed) const;
};

}  // namespace torchtap::replay
