#include "core/questions/diff/alignment.h"

#include <algorithm>

namespace torchtap::questions {
namespace {

constexpr size_t kConfirmingCalls = 8;
constexpr size_t kNone = SIZE_MAX;
constexpr Move kPair{true};

class Alignment {
 public:
  Alignment(std::array<LaneWindow, 2>& lanes, const Comparer& comparer, bool diverged)
      : lanes_(lanes),
        comparer_(comparer),
        diverged_(diverged),
        heads_{lanes[0].at(0), lanes[1].at(0)} {}

  Move decide() {
    const auto alike = [this](DiffCall::Likeness likeness) {
      return heads_[0]->keys[likeness] == heads_[1]->keys[likeness];
    };
    // An extra draw of the same shape gives exactly the numbers that the other run draws next.
    const bool draws = heads_[0]->random_state != 0 && !alike(DiffCall::kSameLine);
    const bool same =
        alike(DiffCall::kExact) || (!comparer_.exact() && alike(DiffCall::kSameModule) &&
                                    comparer_.same_results(*heads_[0], *heads_[1]));
    if (same && !draws) return kPair;
    if (alike(DiffCall::kSameLine)) return diverged_ ? kPair : on_the_same_line();

    constexpr std::array kNeither{kNone, kNone};
    std::array distances{on_its_line(0), on_its_line(1)};
    if (distances == kNeither) {
      if (same) return kPair;
      if (!diverged_) distances = {equal_ahead(0), equal_ahead(1)};
    }
    if (distances == kNeither) {
      if (alike(DiffCall::kSameModule)) return kPair;
      distances = {ahead(0, DiffCall::kSameModule), ahead(1, DiffCall::kSameModule)};
    }
    return {false, distances[1] <= distances[0] ? size_t{1} : 0, 1};
  }

 private:
  // How many calls of `run` come before the counterpart of the other run's next call.
  size_t ahead(size_t run, DiffCall::Likeness likeness) {
    return lanes_[run].find(*heads_[1 - run], likeness).value_or(kNone);
  }

  // The distance to a call with equal results. A program computes the same constants at every
  // training step, so only a call of the current step counts.
  size_t equal_ahead(size_t run) {
    const size_t distance = ahead(run, DiffCall::kExact);
    if (distance == kNone) return kNone;
    const uint64_t step = lanes_[run].at(distance)->step;
    return step == heads_[0]->step || step == heads_[1]->step ? distance : kNone;
  }

  // One line can make many calls, as `optimizer.step()` does. So a counterpart on that line whose
  // results differ counts as farther away than it is.
  size_t on_its_line(size_t run) {
    const size_t distance = ahead(run, DiffCall::kSameLine);
    if (distance == kNone || diverged_) return distance;
    const size_t equal = equal_ahead(run);
    const bool on_line = equal != kNone && lanes_[run].at(equal)->keys[DiffCall::kSameLine] ==
                                               heads_[1 - run]->keys[DiffCall::kSameLine];
    return std::min(on_line ? equal : kNone, 2 * distance + kConfirmingCalls);
  }

  // One line with two results is a difference, unless a run passes it once more than the other, as
  // for a validation batch. That run then has calls to spare, and agrees again after them.
  Move on_the_same_line() {
    const size_t run = lanes_[1].remaining() > lanes_[0].remaining() ? 1 : 0;
    if (lanes_[run].remaining() == lanes_[1 - run].remaining()) return kPair;
    const size_t distance = equal_ahead(run);
    if (distance == kNone) return kPair;
    // If each has an equal call ahead in the other run, the two may just have swapped order.
    if (equal_ahead(1 - run) != kNone &&
        lanes_[run].remaining() - lanes_[1 - run].remaining() < distance) {
      return kPair;
    }
    for (size_t offset = 1; offset < kConfirmingCalls; ++offset) {
      const DiffCall* mine = lanes_[run].at(distance + offset);
      const DiffCall* other = lanes_[1 - run].at(offset);
      if (mine == nullptr || other == nullptr ||
          mine->keys[DiffCall::kSameLine] != other->keys[DiffCall::kSameLine]) {
        break;
      }
      if (!comparer_.same_results(*mine, *other)) return kPair;
    }
    return {false, run, distance};
  }

  std::array<LaneWindow, 2>& lanes_;
  const Comparer& comparer_;
  bool diverged_;
  std::array<const DiffCall*, 2> heads_;
};

}  // namespace

Move next_move(std::array<LaneWindow, 2>& lanes, const Comparer& comparer, bool diverged) {
  return Alignment(lanes, comparer, diverged).decide();
}

}  // namespace torchtap::questions
