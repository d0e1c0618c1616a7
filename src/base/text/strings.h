// Helpers for splitting, joining and presenting strings.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/layers.h"

namespace torchtap::base {

using Strings = std::vector<std::string>;
using Views = std::vector<std::string_view>;

template <typename Range>
bool contains(const Range& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// `[function(item) for item in items]`. `function` may be a pointer to a member.
template <typename Item = std::string>
std::vector<Item> map_to_vector(const auto& items, const auto& function) {
  std::vector<Item> results;
  results.reserve(items.size());
  for (const auto& item : items) results.emplace_back(std::invoke(function, item));
  return results;
}

inline bool one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return contains(words, word);
}

inline bool has_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Whether `word` is in the space-separated list `words`.
bool has_word(std::string_view words, std::string_view word);

// Splitting empty text gives no parts, not one empty part.
Views split(std::string_view text, char separator);
Strings split_copy(std::string_view text, char separator);
std::string join(const Strings& parts, std::string_view separator);
std::string concat(std::initializer_list<std::string_view> parts);
std::string_view trim(std::string_view text, std::string_view characters = " \t");
std::string lower(std::string_view text);
void sort_unique(Strings& words);

// `text` with control characters and invalid UTF-8 escaped, so that it is safe to print.
std::string printable(std::string_view text);

// `text` in quotes for an error message: escaped, and truncated if it is long.
std::string quoted(std::string_view text);

// "1,234", and "1,234 operators".
std::string with_commas(uint64_t number);
std::string counted(uint64_t number, std::string_view noun);

// Suggests a correction for a misspelt word: the candidate with the smallest edit distance,
// ignoring case. The first candidate wins a tie. Empty if there are no candidates.
std::string nearest(std::string_view word, const Views& candidates);

}  // namespace torchtap::base
