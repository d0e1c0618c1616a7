#pragma once

#include <string>
#include <string_view>
#include <vector>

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

struct ShownArgument {
  std::string_view keyword;  // Empty for a positional argument.
  Words value;
};

// The arguments that a TorchDispatchMode would receive: trailing defaults are dropped, and
// keyword-only ones are named, unless they are the default. No dropped argument holds a tensor.
std::vector<ShownArgument> shown_arguments(const Arguments& arguments);

// Appends one line in the text form: "$4: bf16[2, 4] = aten.mm.default($3, $2)\n".
void append_text(std::string& out, const Entry& entry, const TextStyle& style);

// The same line without its newline.
std::string text_of(const Entry& entry);

// One argument of `call` as the text form shows it, but with "Tensor" for any tensor.
std::string value_text(const Call& call, Words value);

// `text` cut to at most `max_bytes`, between characters, and then marked with "...".
std::string clipped(std::string text, size_t max_bytes);

// A name from a trace, made printable and cut to a reasonable length.
std::string shown_name(std::string_view name);

// "8183-eaf8b28c", as the names of its files begin. It tells equal pids of several hosts apart.
std::string process_label(const ProcessInfo& process);

}  // namespace torchtap::output
