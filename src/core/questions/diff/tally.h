// The counts and lists of an answer, over all lanes and pools.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "base/recent_map.h"
#include "core/questions/diff/comparer.h"
#include "core/questions/diff/survey.h"

namespace torchtap::questions {

class DiffTally {
 public:
  // `modules` are those of run B.
  DiffTally(DiffFindings& found, std::map<uint64_t, ModuleGrowth> modules, const Comparer& comparer)
      : found_(found), modules_(std::move(modules)), comparer_(comparer) {}

  // For a thread of run B whose calls need not be read again.
  void agree(const ThreadSurvey& thread);
  void pair(const DiffCall& a, const DiffCall& b, bool differs);
  // Calls and rewrites with the same `key` are listed together.
  void extra(const ExtraCalls& calls, uint64_t key, bool listed);
  // Notes a hash of the site and results of a listed extra call. The other run may make the same
  // call at another time, as when it loads further ahead, and then neither is listed.
  void see_results(size_t run, uint64_t site, uint64_t results);
  void rewrite(const Rewrite& rewrite, uint64_t key);
  void note_updated_parameters() { updated_parameters_ = true; }

  // Takes out what comes after the difference. Throws TraceError if the runs seem to agree, and
  // too little was compared to say so.
  void finish();

 private:
  void check_enough() const;

  DiffFindings& found_;
  std::map<uint64_t, ModuleGrowth> modules_;
  const Comparer& comparer_;
  std::map<std::pair<size_t, uint64_t>, size_t> extras_;
  RecentMap<int64_t> surplus_{size_t{1} << 16};  // Of run B over run A, by site and results.
  std::map<uint64_t, size_t> rewrites_;
  std::vector<const ModuleGrowth*> order_;
  bool updated_parameters_ = false;
};

}  // namespace torchtap::questions
