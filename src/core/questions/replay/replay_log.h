// What the answers of replay share: the choice of processes, and the account of how the calls went.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/questions/answer.h"
#include "core/questions/replay/replay.h"
#include "core/replay/replayer.h"

namespace torchtap::questions::replaying {

// Throws TraceError if the trace is not replayable, or has no such rank or process.
replay::StepSource steps_of(const ReplayRequest& request);
replay::StepSource steps_of_process(const ReplayRequest& request, const Call& call);

// Writes the fields that say how to read a tensor's bytes.
void write_layout(JsonWriter& json, const Call& call, const replay::Operand& operand);

[[noreturn]] void cannot_compute(const std::string& what, const std::string& reason);

class ReplayLog {
 public:
  void add(const replay::Step& step, const replay::Outcome& outcome);

  bool all_ran() const { return not_replayed_ == 0; }
  // Why calls could not be run.
  std::vector<std::string> gaps(const std::string& path, const replay::Replayer& replayer) const;

  void cite(CitedCalls& calls) const;
  // Writes the fields that docs/json.md lists for every answer of replay.
  void write(JsonWriter& json, const CitedCalls& calls, const std::string& path,
             const replay::Replayer& replayer) const;

 private:
  struct Noted {
    CallKey call;
    replay::Outcome outcome;
    uint64_t count = 0;
  };

  void write_first(JsonWriter& json, const CitedCalls& calls) const;

  uint64_t calls_ = 0;
  uint64_t views_ = 0;
  uint64_t stored_ = 0;
  uint64_t failed_ = 0;
  uint64_t ran_ = 0;
  uint64_t not_replayed_ = 0;
  uint64_t differing_ = 0;
  uint64_t checked_ = 0;
  uint64_t unchecked_ = 0;
  std::optional<Noted> first_;
  std::optional<Noted> first_not_replayed_;
  // By operator: the calls that differ although their arguments do not, and those that are refused.
  std::map<std::string, Noted> origins_;
  std::map<std::string, std::string> refused_;
  std::map<std::string, uint64_t> stored_operators_;
};

}  // namespace torchtap::questions::replaying
