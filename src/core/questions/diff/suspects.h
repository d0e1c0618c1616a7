// Differences whose consequences are still being followed.
//
// A pair of calls whose results differ, and not because of an earlier such pair, is a *suspect*.
// Whatever is computed from its results carries it on. It is *confirmed* once it changes an output.
// It is harmless if all that it changes is overwritten or leads to equal values. Otherwise it ends
// in results that nothing reads, which the program may well hold as its answer.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/questions/diff/diff_call.h"

namespace torchtap::questions {

struct Finding {
  Difference difference;
  uint64_t move = 0;              // How many pairs and extra calls come before it in its lane.
  std::vector<uint64_t> links{};  // The hashes and storages of the inputs that differ.

  // No call that was compared with it has made its inputs differ.
  bool unexplained() const {
    return difference.kind == DifferenceKind::kInputs && difference.causes.empty();
  }
};

struct Suspect {
  Finding finding;
  bool same_line = false;
  bool quiet = false;     // It can explain another difference, and is none by itself.
  bool seed = false;      // It only draws a seed. Any use of that shows in a later call.
  bool rejoined = false;  // Its results have led to equal values.
  // How many of its consequences in each run nothing has read yet.
  std::array<uint64_t, 2> unread{};
  uint64_t unread_in_setup = 0;

  // Calls from different lines may be paired by chance, and need have nothing to do with each
  // other.
  bool ends_unread() const {
    return same_line ? unread[0] + unread[1] != 0 : unread[0] != 0 && unread[1] != 0;
  }
  // Among the suspects that reach one call, the lowest is carried on.
  auto standing() const { return std::pair(rejoined, finding.move); }
};

using SharedSuspect = std::shared_ptr<Suspect>;

// A call, with the time on run B's clock.
struct Moment {
  uint64_t time_ns = 0;
  CallKey key;
  uint64_t move = 0;

  auto operator<=>(const Moment&) const = default;
};

// The chain of extra calls that computed the contents of some memory.
struct Lineage {
  CallKey first;
  CallKey last;
  std::optional<CallKey> change;  // The first of them that does more than copy.
  std::optional<CallKey> draw;    // The first that drew random numbers.
};

struct Fork;

// Why the results of a call may be unlike the other run's.
struct Provenance {
  size_t run = 0;
  SharedSuspect suspect{};
  std::optional<Lineage> lineage{};
  std::shared_ptr<Fork> fork{};  // See endings.h.
  Moment start{};                // Of the stretch of calls that are extra or differ.
  uint64_t site = 0;             // Of the call itself.
  bool uninitialised = false;    // They were computed from uninitialised memory.
  bool setup = false;
  bool unread = false;  // It is counted in its suspect.
};

using SharedProvenance = std::shared_ptr<Provenance>;

// The earliest finding of each strength.
struct EarliestFindings {
  std::optional<Finding> confirmed;
  std::optional<Finding> unread;
  std::optional<Finding> dormant;  // Quiet, or unread only in setup.
};

class Suspects {
 public:
  void mark_unread(Provenance& results);
  void mark_read(Provenance& results);
  // Keeps a suspect from becoming harmless, until it is unpinned as often.
  void pin(const SharedSuspect& suspect);
  void unpin(const SharedSuspect& suspect);
  void confirm(const SharedSuspect& suspect, std::optional<Output> output);

  const SharedSuspect& confirmed() const { return confirmed_; }
  // Whether no suspect can any longer take the place of the confirmed one.
  bool settled() const;
  // The earliest that is dormant and has a cause of its own.
  const Suspect* explaining() const;
  EarliestFindings earliest() const;

 private:
  using ByMove = std::map<uint64_t, SharedSuspect>;

  void file(const SharedSuspect& suspect);

  SharedSuspect confirmed_;
  ByMove unread_;
  ByMove dormant_;
};

}  // namespace torchtap::questions
