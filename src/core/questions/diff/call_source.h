#pragma once

#include <span>
#include <vector>

#include "core/questions/diff/survey.h"
#include "core/reader/reader.h"

namespace torchtap::questions {

using Threads = std::vector<const ThreadSurvey*>;

// Reads the calls of some threads of a run that take part in the comparison, as they end.
class CallSource {
 public:
  // Without `with_memory`, see DiffCall::assign().
  CallSource(const ComparedRun& run, const Threads& threads, bool with_memory, Progress& progress);

  bool next(DiffCall& call);
  // The call that next() has just given, and its thread.
  const Call& call() const { return *call_; }
  const ThreadSurvey& thread() const { return *thread_; }

 private:
  const ComparedRun& run_;
  std::map<std::pair<uint64_t, uint64_t>, const ThreadSurvey*> threads_;
  Reader reader_;
  std::optional<NamedMemory> names_;
  Progress& progress_;
  const Call* call_ = nullptr;
  const ThreadSurvey* thread_ = nullptr;
};

}  // namespace torchtap::questions
