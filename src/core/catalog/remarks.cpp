#include "core/catalog/remarks.h"

#include <algorithm>
#include <cctype>

#include "core/catalog/dtypes.h"

namespace torchtap::catalog {
namespace {

// Each vocabulary has spaces between its entries, and `_` between the words of one.
constexpr std::string_view kYesSymbols =
    "[x] [X] [✓] [✔] ✅ ✓ ✔ ☑ ☒ √ 🟢 :white_check_mark: :heavy_check_mark:";
constexpr std::string_view kNoSymbols = "❌ ✗ ✘ ✖ ✕ × ❎ ⛔ 🚫 🔴 🚧 ☐ ⬜ :x:";
constexpr std::string_view kYesPhrases =
    "yes true ok done supported implemented full fully_supported available working works pass "
    "passed passing ready complete completed ported";
constexpr std::string_view kDenials =
    "unsupported unimplemented not_supported not_implemented not_yet not_yet_supported "
    "not_supported_yet not_yet_implemented not_implemented_yet not_available not_working "
    "no_support missing todo to_do";
constexpr std::string_view kNoPhrases =
    "no false planned pending wip in_progress not_started fail fails failed failing broken "
    "fallback cpu_fallback fallback_to_cpu blocked disabled skipped excluded unavailable";
constexpr std::string_view kTerseYes = "x y 1 1.0 +";
constexpr std::string_view kTerseNo = "n 0 0.0 - -- – — none n/a";
constexpr std::string_view kLimitWords =
    "no not never except without only partial partially partly limited broken fails fallback wip "
    "planned false";
// These may stand around dtypes: "only torch.float32 and at::kHalf".
constexpr std::string_view kDtypeFillers =
    "only just and or for in dtype dtypes type types torch at c10 scalartype";

constexpr std::string_view kMarkup = " \t:=*_`\"'.!?()[]{}";

bool is_phrase_in(std::string_view vocabulary, std::string_view text) {
  const bool has_symbols = std::ranges::any_of(text, [](char c) { return (c & 0x80) != 0; });
  return !has_symbols && has_word(vocabulary, join(words_of(text), "_"));
}

// Removes a yes or a no from the start of `text`. A word counts only if punctuation ends it:
// "no (see the tracker)" is a no, but "no broadcasting" is not.
std::optional<bool> take_mark(std::string_view& text) {
  if (const std::optional<bool> symbol = take_symbol(text)) return symbol;
  const std::string_view rest = text.substr(std::min(text.find_first_not_of(kMarkup), text.size()));
  const size_t end = std::min({rest.find_first_of("(,;:"), rest.find(" - "), rest.size()});
  const std::string_view head = rest.substr(0, end);
  const bool yes = is_phrase_in(kYesPhrases, head);
  if (!yes && !is_phrase_in(kNoPhrases, head) && !is_phrase_in(kDenials, head)) return std::nullopt;
  text = rest.substr(end);
  return yes;
}

}  // namespace

Strings words_of(std::string_view text, std::string_view joiners) {
  Strings words(1);
  for (const char c : lower(text)) {
    if (std::isalnum(static_cast<uint8_t>(c)) != 0 || joiners.find(c) != std::string_view::npos) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

bool has_any(const Strings& words, std::string_view vocabulary) {
  return std::ranges::any_of(words, [&](const auto& word) { return has_word(vocabulary, word); });
}

bool denies_support(std::string_view text) {
  const std::string words = concat({"_", join(words_of(text), "_"), "_"});
  const auto has_phrase = [&](auto phrase) { return has_part(words, concat({"_", phrase, "_"})); };
  return std::ranges::any_of(split(kDenials, ' '), has_phrase) ||
         std::ranges::any_of(split(kNoSymbols, ' '), [&](std::string_view symbol) {
           return symbol != "×" && has_part(text, symbol);  // As in "3×3 kernels".
         });
}

std::optional<bool> take_symbol(std::string_view& text) {
  const auto take = [&](const Views& symbols) {
    for (const std::string_view symbol : symbols) {
      if (!text.starts_with(symbol)) continue;
      text.remove_prefix(symbol.size());
      constexpr std::string_view kAsEmoji = "\uFE0F";
      if (text.starts_with(kAsEmoji)) text.remove_prefix(kAsEmoji.size());
      text = trim(text);
      return true;
    }
    return false;
  };
  if (take(split(kYesSymbols, ' '))) return true;
  if (take(split(kNoSymbols, ' ')) || take({"[ ]", "[]"})) return false;
  return std::nullopt;
}

Remark read_remark(std::string_view text) {
  text = trim(text);
  Remark remark{take_symbol(text)};
  if (!remark.supported) {
    const std::string bare = lower(trim(text, kMarkup));
    if (has_word(kTerseYes, bare) || has_word(kTerseNo, bare)) {
      return {.supported = has_word(kTerseYes, bare), .terse = true, .is_cross = bare == "x"};
    }
    for (const std::string_view lead : {"->", "=>", "-", "–", "—", ":", "=", "("}) {
      if (text.starts_with(lead)) text = trim(text.substr(lead.size()));
    }
    remark.supported = take_mark(text);
  }
  if (remark.supported == false) return remark;

  const Strings words = words_of(text, "_");
  bool has_prose = false;
  bool names_dtype = false;  // Beyond doubt: "long" and "half" are English words too.
  for (const std::string& word : words) {
    const std::string_view dtype = dtype_named(word);
    if (!dtype.empty()) remark.dtypes.emplace_back(dtype);
    names_dtype = names_dtype || (!dtype.empty() && std::isdigit(word.back()) != 0);
    has_prose = has_prose || (dtype.empty() && !has_word(kDtypeFillers, word));
  }
  if (denies_support(text)) {
    remark.doubt = Remark::Doubt::kDenial;
  } else if (has_prose && (names_dtype || has_any(words, kLimitWords))) {
    remark.doubt = Remark::Doubt::kLimit;
  }
  if (has_prose) remark.dtypes.clear();
  return remark;
}

}  // namespace torchtap::catalog
