#include "base/escape.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

namespace torchtap::base {
namespace {

struct Character {
  std::string_view bytes;
  std::optional<uint32_t> code;  // Nothing for a byte that is not UTF-8.
};

Character take_character(std::string_view& text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  Character found{text.substr(0, 1), std::nullopt};
  if (lead < 0x80) {
    found.code = lead;
  } else if (lead >= 0xc2 && lead <= 0xf4) {
    const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    constexpr std::array<uint32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
    uint32_t code = lead & (0x7fU >> length);
    size_t used = 1;
    for (; used < std::min(length, text.size()) && (text[used] & 0xc0) == 0x80; ++used) {
      code = code << 6 | (static_cast<uint8_t>(text[used]) & 0x3fU);
    }
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    if (used == length && code >= kSmallest[length] && code <= 0x10ffff && !surrogate) {
      found = {text.substr(0, length), code};
    }
  }
  text.remove_prefix(found.bytes.size());
  return found;
}

// Controls, line breaks, and characters that are invisible or reorder their neighbours.
bool is_unprintable(uint32_t code) {
  if (code < 0x7f) return code < 0x20;
  constexpr std::array<std::pair<uint32_t, uint32_t>, 8> kRanges{{{0x7f, 0xa0},
                                                                  {0xad, 0xad},
                                                                  {0x61c, 0x61c},
                                                                  {0x2000, 0x200f},
                                                                  {0x2028, 0x202f},
                                                                  {0x205f, 0x206f},
                                                                  {0x3000, 0x3000},
                                                                  {0xfeff, 0xfeff}}};
  return std::ranges::any_of(
      kRanges, [code](const auto& range) { return code >= range.first && code <= range.second; });
}

void append_hex(std::string& out, std::string_view prefix, uint32_t code, int digits) {
  out += prefix;
  while (digits-- > 0) out += "0123456789abcdef"[code >> (4 * digits) & 0xf];
}

}  // namespace

void append_escaped(std::string& out, std::string_view text, char quote) {
  while (!text.empty()) {
    const auto [bytes, code] = take_character(text);
    if (!code) {
      append_hex(out, "\\x", static_cast<uint8_t>(bytes[0]), 2);
    } else if (*code == '\n' || *code == '\r' || *code == '\t') {
      out += *code == '\n' ? "\\n" : *code == '\r' ? "\\r" : "\\t";
    } else if (is_unprintable(*code)) {
      append_hex(out, *code < 0x100 ? "\\x" : "\\u", *code, *code < 0x100 ? 2 : 4);
    } else {
      if (quote != 0 && (bytes[0] == quote || bytes[0] == '\\')) out += '\\';
      out += bytes;
    }
  }
}

std::string in_quotes(std::string_view text) {
  const auto holds = [text](char mark) { return text.find(mark) != std::string_view::npos; };
  const char quote = holds('\'') && !holds('"') ? '"' : '\'';
  std::string out(1, quote);
  append_escaped(out, text, quote);
  out += quote;
  return out;
}

void append_utf8(std::string& out, std::string_view text) {
  unsigned bits = 0;
  for (const char byte : text) bits |= static_cast<uint8_t>(byte);
  if (bits < 0x80) {
    out += text;
    return;
  }
  while (!text.empty()) {
    const auto [bytes, code] = take_character(text);
    out += code ? bytes : "\xef\xbf\xbd";
  }
}

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  while (!text.empty()) {
    const auto [bytes, code] = take_character(text);
    if (!code || is_unprintable(*code)) {
      append_hex(out, "\\u", code.value_or(0xfffd), 4);
    } else {
      if (*code == '"' || *code == '\\') out += '\\';
      out += bytes;
    }
  }
  out += '"';
}

}  // namespace torchtap::base
