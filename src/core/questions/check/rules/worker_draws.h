// The part of repeated-random that compares DataLoader workers.
//
// Workers may draw alike and then each keep other samples. So only the draws that go into a batch
// are compared. Data from NumPy counts as a draw too, since its generators are copied by a fork.
#pragma once

#include "core/questions/check/rule.h"

namespace torchtap::questions::check {

class WorkerDraws {
 public:
  explicit WorkerDraws(CheckedRun& run) : run_(run) {}

  void see(const CheckedCall& at);
  void finish(Verdict& verdict) const;

 private:
  struct Draw {
    uint64_t line = 0;
    uint64_t value = 0;  // The generator's state, or a hash of the data.
    CallKey call;
  };
  struct Worker {
    int64_t rank = -1;
    uint64_t start_ns = 0;
    uint64_t end_ns = 0;
    bool runs_model = false;
    std::map<uint64_t, std::vector<Draw>> first_draws;  // By line.
    // Lines that give the same samples again, as a small data set does.
    std::set<uint64_t> cycling;
  };

  void collate(const CheckedCall& at, Worker& worker);

  CheckedRun& run_;
  Marks<std::vector<Draw>> draws_;
  std::map<uint64_t, Worker> workers_;
};

}  // namespace torchtap::questions::check
