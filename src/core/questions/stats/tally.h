// What the rows of totals and of waste have in common.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "core/reader/origin.h"

namespace torchtap::questions {

using CallCounts = std::map<std::string, uint64_t>;

// Counts calls under `text`, unless that is new and there are `limit` texts already.
inline void count_under(CallCounts& counts, const std::string& text, uint64_t calls, size_t limit) {
  if (counts.size() < limit || counts.contains(text)) counts[text] += calls;
}

struct UserLine {
  std::optional<std::string> file;
  uint32_t line = 0;

  static UserLine of(const Origin& origin) {
    return {std::optional<std::string>(origin.user.file), origin.user.line};
  }
  auto operator<=>(const UserLine&) const = default;
};

}  // namespace torchtap::questions
