// Which non-finite gradients the program has found and skipped, whoever wrote its loss scaler:
//
//   (loss * scale).backward()
//   if grad_norm.isfinite(): optimizer.step()
//
// A step is skipped if the program looks at the gradients, and no weight then gets a NaN or Inf. A
// script that only prints a gradient looks at it too. So except for GradScaler's own check, the
// program must also show that it goes on training.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/questions/nan/ledger.h"

namespace torchtap::questions {

class SkippedSteps {
 public:
  enum class Excuse : uint8_t {
    kNone,
    kGradients,  // The source is from the forward pass, and only its gradients were skipped.
    kAll,
  };
  struct Standing {
    Excuse excuse = Excuse::kNone;
    // Set instead if no loss scale can help, and every step from this one on is skipped: how many.
    uint64_t stuck_for = 0;
  };

  explicit SkippedSteps(const NanLedger& ledger) : ledger_(ledger) {}

  // Takes each call. The other methods are about the process of the latest one.
  void see(const Call& call);
  void add_source(Taint taint);
  // The program tests, compares or reads out the values.
  void look_at(Taint taint, bool by_grad_scaler);
  void update_weight();
  void poison_weight();
  // The process has ended with an exception.
  void died(uint64_t process) { processes_[process].died = true; }

  Standing standing_of(uint32_t source) const;

 private:
  struct Process {
    uint64_t passes = 0;  // Backward passes.
    uint64_t updates = 0;
    uint64_t skips = 0;
    bool has_gradients = false;     // From a backward pass until the next forward pass or update.
    std::vector<uint32_t> unseen;   // Sources in the gradients that no look has found yet.
    std::optional<size_t> current;  // The skip of the latest pass.
    bool died = false;
  };
  struct Skip {
    const Process* process = nullptr;
    // The process's counts at the time.
    uint64_t passes = 0;
    uint64_t updates = 0;
    uint64_t skips = 0;
    bool by_grad_scaler = false;
    bool overflowed = false;
    bool poisoned = false;
  };
  struct Skipped {
    size_t skip;
    Excuse excuse;
  };

  void add_to(size_t skip, uint32_t source);

  const NanLedger& ledger_;
  std::unordered_map<uint64_t, Process> processes_;
  Process* process_ = nullptr;
  uint64_t process_key_ = 0;
  std::vector<Skip> skips_;
  std::unordered_map<uint32_t, Skipped> skipped_;  // By source.
};

}  // namespace torchtap::questions
