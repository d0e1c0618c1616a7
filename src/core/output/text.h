#pragma once

#include <string>
#include <string_view>

#include "core/model/numbering.h"

namespace torchtap::output {

inline constexpr std::string_view kDim = "\x1b[2m";
inline constexpr std::string_view kBold = "\x1b[1m";
inline constexpr std::string_view kRed = "\x1b[31m";
inline constexpr std::string_view kGreen = "\x1b[32m";
inline constexpr std::string_view kYellow = "\x1b[33m";
inline constexpr std::string_view kCyan = "\x1b[36m";
inline constexpr std::string_view kReset = "\x1b[0m";

struct TextStyle {
  bool colour = false;
  bool indent = false;  // By depth.
};

// Appends one line in the text form: "$4: bf16[2, 4] = aten.mm.default($3, $2)\n".
void append_text(std::string& out, const Entry& entry, const TextStyle& style);

// One argument of `call` as the text form spells it, but with "Tensor" for any tensor.
std::string value_text(const Call& call, Words value);

}  // namespace torchtap::output
