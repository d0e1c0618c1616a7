// Chooses which calls a report lists.
//
// The calls of a process are cut into rounds: where its step changes, and where its main loop
// begins another pass within a step. A round is listed if it is the first with its operators and
// lines, if it holds a pinned call, or if it ends the process. Others are folded. Rounds that are
// new but exceed the limit on calls are left out. A long setup is a round of its own, and gets only
// a part of the room, so that loading a model does not crowd out its first step.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "core/model/numbering.h"
#include "core/output/report/survey.h"

namespace torchtap::output {

// Calls of a process that follow each other, and are all listed or all not.
struct Stretch {
  uint64_t end = 0;  // Counts the calls of its process.
  bool listed = false;
  // These describe calls that are not listed. Positions are on the survey's axis.
  uint64_t folded = 0;
  uint64_t first_position = 0;
  uint64_t last_position = 0;
  std::set<uint64_t> like;  // The first few positions of the rounds that the folded ones repeat.
};

class Folding {
 public:
  // Beside the calls with a `pinned` index, it lists at most `max_calls`.
  Folding(const Survey& survey, uint64_t max_calls, const std::set<uint64_t>& pinned);

  // Returns the call's position on the axis.
  uint64_t add(const Entry& entry, const CallSite& site);

  // The stretches of each process.
  std::map<uint64_t, std::vector<Stretch>> finish();

 private:
  struct Range {
    uint64_t begin = 0;
    uint64_t end = 0;

    uint64_t size() const { return end - begin; }
  };
  struct Round {
    Range calls;
    uint64_t step = 0;
    uint64_t position = 0;
    uint64_t fingerprint = 0;  // A sum, since threads interleave differently each time.
    bool has_anchor = false;
    bool long_setup = false;
    std::vector<uint64_t> pins;
  };
  struct Process {
    ProcessSurvey survey;
    uint64_t anchors = 0;
    uint64_t room = 0;  // In calls, for new rounds.
    uint64_t room_at_end = 0;
    Round round;
    std::unordered_map<uint64_t, uint64_t> listed;  // Positions by fingerprint.
    std::vector<Stretch> stretches;
  };

  void end_round(Process& process);
  void choose_pinned(const Round& round, std::vector<Range>& chosen);
  static void extend(Process& process, uint64_t end, bool listed, const uint64_t* like);

  const std::set<uint64_t>& pinned_;
  bool by_passes_;
  uint64_t last_position_;
  bool all_fit_;
  uint64_t room_for_pins_;
  std::map<uint64_t, Process> processes_;
};

}  // namespace torchtap::output
