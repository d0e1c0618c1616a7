// Takes aligned calls, and follows the data flow of whatever differs: see suspects.h.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/model/storage_versions.h"
#include "core/questions/diff/blame.h"
#include "core/questions/diff/endings.h"
#include "core/questions/diff/final_parameters.h"
#include "core/questions/diff/tally.h"

namespace torchtap::questions {

// What all parts of one comparison share.
struct Comparison {
  const ComparedRuns& runs;
  const Comparer& comparer;
  DiffTally* tally;
  Progress& progress;
  bool filtered = false;
  bool partial = false;          // The runs are cut to the steps that both have.
  bool resumed = false;          // And they number those steps differently.
  std::optional<size_t> died{};  // The run that an exception has ended, if it has ended only one.
};

class Judge {
 public:
  // The calls of a pool are not `in_order`, so what they end with says nothing.
  Judge(const Comparison& comparison, bool in_order);

  // Says where run B is. Extra calls of run A take their time from it, and whether they are judged.
  void reach(const DiffCall& b);
  bool pair(const DiffCall& a, const DiffCall& b);  // Returns whether they differ.
  void extra(size_t run, const DiffCall& call);
  // For a call whose results the other run has too, although it is not known from which call.
  void agree(size_t run, const DiffCall& call);
  EarliestFindings finish();

  uint64_t moves() const { return move_; }
  // Whether results can no longer be expected to tell which calls go together.
  bool apart() const { return suspects_.confirmed() || differed_unjudged_; }
  bool reads_suspect(size_t run, const DiffCall& call);
  // The dormant finding that has caused `later`, which was made elsewhere. Only for a pool.
  const Finding* explain(const Finding& later);

 private:
  using Versions = StorageVersions<SharedProvenance>;

  // What the inputs of the current call or pair come from.
  struct Inputs {
    std::vector<ChangedInput> changed;
    std::vector<SharedProvenance> carried;  // Behind those that differ, or may.
    std::vector<SharedProvenance> equal;    // Behind those that are equal all the same.
    SharedSuspect suspect;                  // The one to carry on.
  };

  void clear_inputs();
  const Provenance* carry(size_t run, const DiffTensor& input);
  void accept(size_t run, const DiffTensor& input);
  void examine(const DiffCall& a, const DiffCall& b);
  SharedSuspect judge_same(const DiffCall& a, const DiffCall& b);
  SharedSuspect judge_different(const DiffCall& a, const DiffCall& b, bool& excused);
  SharedSuspect suspect_for(const DiffCall& a, const DiffCall& b, bool& excused);
  SharedSuspect open_suspect(Finding finding, const DiffCall& a, const DiffCall& b);
  bool each_logs_its_own(const DiffCall& a, const DiffCall& b) const;
  void note_rewrite(const DiffCall& b);
  void write_results(const DiffCall& a, const DiffCall& b, const SharedSuspect& suspect,
                     bool uninitialised);
  void write(const DiffTensor& result, const SharedProvenance& from);
  void overwrite(size_t run, const DiffTensor& result);
  SharedProvenance provenance_of(size_t run, const DiffCall& call,
                                 const SharedSuspect& suspect) const;
  void follow_extra(size_t run, const DiffCall& call);
  void mark_inputs_read();
  void end_move();

  const Comparison& comparison_;
  const Comparer& comparer_;
  bool values_;
  bool in_order_;
  Suspects suspects_;
  Blame blame_;
  FinalParameters parameters_;
  Endings endings_;
  std::array<Versions, 2> versions_;
  RecentMap<SharedSuspect> by_result_{size_t{1} << 16};  // See Finding::links.
  SharedSuspect last_draw_;  // That of the last pair to draw from equal states.
  Inputs inputs_;
  uint64_t move_ = 0;
  uint64_t now_ns_ = 0;
  bool judged_ = true;  // Whether run B is within the range of indices.
  bool differed_unjudged_ = false;
  bool lines_agree_ = true;  // Whether the last pair with equal results came from the same line.
  bool settled_ = false;
};

}  // namespace torchtap::questions
