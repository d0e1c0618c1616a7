// What a rule has noted about the contents of storages. Most rules mark little or nothing in a
// healthy run, and then cost almost nothing.
#pragma once

#include <optional>

#include "base/recent_map.h"
#include "core/questions/check/checked_call.h"

namespace torchtap::questions::check {

// A mark that has long been unused is forgotten, so no finding may rest on the lack of one.
template <typename Mark>
class Marks {
 public:
  bool empty() const { return marks_.empty(); }

  std::optional<Mark> of(const Operand& tensor) { return of_storage(tensor.storage); }
  std::optional<Mark> of_storage(uint64_t storage) {
    const Mark* mark = empty() ? nullptr : marks_.find(storage);
    return mark != nullptr ? std::optional(*mark) : std::nullopt;
  }

  void set(const Operand& tensor, std::optional<Mark> mark) {
    if (mark) {
      marks_[tensor.storage] = std::move(*mark);
    } else {
      marks_.erase(tensor.storage);
    }
  }

  // The mark of the first source of `result` that has one.
  std::optional<Mark> among_sources(const CheckedCall& at, const Operand& result) {
    std::optional<Mark> mark;
    if (empty()) return mark;
    at.for_each_source(result, [&](const Operand& source) {
      if (!mark) mark = of(source);
    });
    return mark;
  }

 private:
  RecentMap<Mark> marks_{size_t{1} << 16};
};

}  // namespace torchtap::questions::check
