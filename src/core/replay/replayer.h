// Carries out the steps of a replay, storage by storage.
//
// It holds each storage from its first write to its last use, and knows which of its bytes are
// there. For a call it makes tensors on those storages as the trace describes them, has torch run
// the operator, and keeps each result's storage under the id that it had in the run. So views need
// not be run, and aliasing takes care of itself. A call whose arguments are not all there is left
// out, and so in turn are the calls that depend on it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/replay/executor.h"
#include "core/replay/plan.h"

namespace torchtap::replay {

struct Outcome {
  enum class Kind : uint8_t {
    kNothingToRun,
    kReproduced,  // All that could be checked is as in the run.
    kDiffers,
    kRaised,
    kRefused,
    kLacksData,
  };
  // The first tensor whose hash is not the recorded one.
  struct Mismatch {
    TensorValues recorded;
    Summary replayed;
  };

  Kind kind = Kind::kNothingToRun;
  uint64_t checked = 0;  // Results whose hash, or numbers whose value, was compared.
  uint64_t unchecked = 0;
  bool arguments_differ = false;
  std::optional<Mismatch> mismatch;
  std::string message;  // Of an error, or how the results differ in kind.
};

class Replayer {
 public:
  // With `checks`, it compares the hashes of arguments and results with the trace's.
  Replayer(std::string path, const Plan& plan, Executor& executor, bool checks)
      : path_(std::move(path)), plan_(plan), executor_(executor), checks_(checks) {}

  Outcome carry_out(const Step& step);
  // Frees the storages that no step after this one uses.
  void release(const Step& step, size_t position);

  bool has_arguments(const Step& step) const;
  // None unless all its elements are there.
  std::optional<LiveTensor> find(const Operand& operand) const;
  // The state of the generator that the step will draw from. Empty if it is not there.
  std::vector<uint8_t> random_state(const Step& step);
  void load(const Step& step, const StoredPiece& piece);
  // Gives a tensor the elements of another with the same shape. Throws CallFailure.
  void assign(const Operand& operand, const LiveTensor& source);

  // Why stored data was not there, each reason once.
  const std::vector<std::string>& gaps() const { return gaps_; }

 private:
  struct HeldStorage {
    Storage storage;
    KnownBytes known{1024};
    std::vector<uint64_t> hashes;  // Of the views that have been checked since the last write.
  };

  HeldStorage& hold(uint64_t key, DeviceCode device, uint64_t end);
  std::vector<Storage> storages_for(const Step& step);
  void check_arguments(const Step& step, Outcome& outcome);
  void run(const Step& step, Outcome& outcome);
  void keep(const Step& step, const Step::Product& product, const LiveTensor& made);
  void check(const Step::Product& product, Outcome& outcome);
  void lose_products(const Step& step);
  void note_gap(const std::string& reason);

  std::string path_;
  const Plan& plan_;
  Executor& executor_;
  bool checks_;
  std::unordered_map<uint64_t, HeldStorage> storages_;
  std::unordered_map<uint64_t, std::vector<uint8_t>> generators_;
  std::vector<std::string> gaps_;
};

// How two lists of results differ in anything but their tensors' values and strides. Empty if they
// do not. With `numbers`, the values of plain numbers count too.
std::string difference_in_kind(const Call& call, Words replayed, bool numbers);

}  // namespace torchtap::replay
