// What a cell, a remark or a heading in a list says about support: yes, no, or only some dtypes.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/layers.h"
#include "base/text/strings.h"

namespace torchtap::catalog {

// The runs of letters, digits and `joiners` in `text`, in lower case.
Strings words_of(std::string_view text, std::string_view joiners = "");

// Whether any of `words` is in the space-separated `vocabulary`.
bool has_any(const Strings& words, std::string_view vocabulary);

// Whether `text` has a phrase such as "not supported" anywhere in it.
bool denies_support(std::string_view text);

// Removes a checkbox, a tick or a cross from the start of `text`, and returns what it means.
std::optional<bool> take_symbol(std::string_view& text);

struct Remark {
  enum class Doubt : uint8_t {
    kNone,
    kLimit,   // It may limit support, in words that cannot be read: "no broadcasting".
    kDenial,  // It denies support, but perhaps not wholly: "not supported on version 2".
  };

  std::optional<bool> supported;
  // The mark means that only in a column of marks. Among notes, `-` or `0` means nothing.
  bool terse = false;
  bool is_cross = false;  // A bare `x`: a tick by itself, but perhaps "no" beside real ticks.
  Strings dtypes;
  Doubt doubt = Doubt::kNone;

  bool is_understood() const { return (supported || !dtypes.empty()) && doubt == Doubt::kNone; }
};

Remark read_remark(std::string_view text);

}  // namespace torchtap::catalog
