#include "core/questions/diff/alignment.h"

#include <algorithm>

namespace torchtap::questions {
namespace {

constexpr size_t kConfirmingSteps = 8;
constexpr size_t kNone = SIZE_MAX;
constexpr Move kPair{true};

class Alignment {
 public:
  Alignment(std::array<LaneWindow, 2>& lanes, const Comparer& comparer, bool parted)
      : lanes_(lanes),
        comparer_(comparer),
        parted_(parted),
        heads_{lanes[0].at(0), lanes[1].at(0)} {}

  Move decide() {
    const auto alike = [this](DiffStep::Likeness likeness) {
      return heads_[0]->keys[likeness] == heads_[1]->keys[likeness];
    };
    // An extra draw of the same shape gives the very numbers that the other run draws next.
    const bool draws = heads_[0]->random_state != 0 && !alike(DiffStep::kSameLine);
    const bool same =
        alike(DiffStep::kExact) || (!comparer_.exact() && alike(DiffStep::kSameModule) &&
                                    comparer_.same_results(*heads_[0], *heads_[1]));
    if (same && !draws) return kPair;
    if (alike(DiffStep::kSameLine)) return parted_ ? kPair : on_the_same_line();

    constexpr std::array kNeither{kNone, kNone};
    std::array distances{on_its_line(0), on_its_line(1)};
    if (distances == kNeither) {
      if (same) return kPair;
      if (!parted_) distances = {twin_ahead(0), twin_ahead(1)};
    }
    if (distances == kNeither) {
      if (alike(DiffStep::kSameModule)) return kPair;
      distances = {ahead(0, DiffStep::kSameModule), ahead(1, DiffStep::kSameModule)};
    }
    return {false, distances[1] <= distances[0] ? size_t{1} : 0, 1};
  }

 private:
  // How many steps of `run` come before the counterpart of the other run's next step.
  size_t ahead(size_t run, DiffStep::Likeness likeness) {
    return lanes_[run].find(*heads_[1 - run], likeness).value_or(kNone);
  }

  // Constants come again at every step of a program, so a twin counts only within the step.
  size_t twin_ahead(size_t run) {
    const size_t distance = ahead(run, DiffStep::kExact);
    if (distance == kNone) return kNone;
    const uint64_t step = lanes_[run].at(distance)->step;
    return step == heads_[0]->step || step == heads_[1]->step ? distance : kNone;
  }

  // One line can make many calls, as of an optimizer. So a counterpart there that has other results
  // counts as farther than it is.
  size_t on_its_line(size_t run) {
    const size_t distance = ahead(run, DiffStep::kSameLine);
    if (distance == kNone || parted_) return distance;
    const size_t twin = twin_ahead(run);
    const bool on_line = twin != kNone && lanes_[run].at(twin)->keys[DiffStep::kSameLine] ==
                                              heads_[1 - run]->keys[DiffStep::kSameLine];
    return std::min(on_line ? twin : kNone, 2 * distance + kConfirmingSteps);
  }

  // One line with two results is a difference, unless a run passes it once more than the other, as
  // for a validation batch. That run then has calls to spare, and agrees again after them.
  Move on_the_same_line() {
    const size_t run = lanes_[1].remaining() > lanes_[0].remaining() ? 1 : 0;
    if (lanes_[run].remaining() == lanes_[1 - run].remaining()) return kPair;
    const size_t distance = twin_ahead(run);
    if (distance == kNone) return kPair;
    // With a twin each way, the two may just have changed places.
    if (twin_ahead(1 - run) != kNone &&
        lanes_[run].remaining() - lanes_[1 - run].remaining() < distance) {
      return kPair;
    }
    for (size_t offset = 1; offset < kConfirmingSteps; ++offset) {
      const DiffStep* mine = lanes_[run].at(distance + offset);
      const DiffStep* other = lanes_[1 - run].at(offset);
      if (mine == nullptr || other == nullptr ||
          mine->keys[DiffStep::kSameLine] != other->keys[DiffStep::kSameLine]) {
        break;
      }
      if (!comparer_.same_results(*mine, *other)) return kPair;
    }
    return {false, run, distance};
  }

  std::array<LaneWindow, 2>& lanes_;
  const Comparer& comparer_;
  bool parted_;
  std::array<const DiffStep*, 2> heads_;
};

}  // namespace

Move next_move(std::array<LaneWindow, 2>& lanes, const Comparer& comparer, bool parted) {
  return Alignment(lanes, comparer, parted).decide();
}

}  // namespace torchtap::questions
