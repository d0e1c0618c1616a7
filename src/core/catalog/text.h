// Small operations on strings.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/layers.h"

namespace torchtap::catalog {

using Strings = std::vector<std::string>;
using Views = std::vector<std::string_view>;

template <typename Range>
bool contains(const Range& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

inline bool one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return contains(words, word);
}

inline bool has_part(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Whether `word` is among `words`, which spaces separate.
bool has_word(std::string_view words, std::string_view word);

// Empty text has no parts.
Views split(std::string_view text, char separator);
Strings split_copy(std::string_view text, char separator);
std::string join(const Strings& parts, std::string_view separator);
std::string concat(std::initializer_list<std::string_view> parts);
std::string_view trim(std::string_view text, std::string_view junk = " \t");
std::string lower(std::string_view text);
void sort_unique(Strings& words);

// With whatever a terminal would act on escaped.
std::string printable(std::string_view text);

// In quotes, escaped and cut to a length that fits a message.
std::string quoted(std::string_view text);

// "1,234", and "1,234 operators".
std::string with_commas(uint64_t number);
std::string counted(uint64_t number, std::string_view noun);

// The candidate that the fewest edits lead to, ignoring case. The first wins a tie.
class Nearest {
 public:
  explicit Nearest(std::string_view word);

  // `answer` is what best() gives if `spelling` is the nearest.
  void offer(std::string_view spelling, std::string_view answer);
  const std::string& best() const { return best_; }

 private:
  std::string word_;
  std::string best_;
  size_t distance_ = SIZE_MAX;
};

}  // namespace torchtap::catalog
