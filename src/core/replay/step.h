// What a replay does for one call of the trace, and which memory that reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/reader/progress.h"
#include "core/replay/operand.h"

namespace torchtap::replay {

struct Step {
  enum class Kind : uint8_t {
    kNoOperator,  // An event, a marker or a composite. It may carry stored data.
    kView,        // A view or an allocation. A replay makes each tensor from its record instead.
    kRun,
    kStored,  // It cannot be run again. What it wrote is stored, at once or before its next use.
    kFailed,  // It raised, or never ended.
  };
  struct Input {
    std::optional<Operand> operand;
    bool is_read =
        false;  // Otherwise it is only overwritten, or only its shape and dtype are used.
    bool is_written = false;
    const TensorValues* values = nullptr;
  };
  // A tensor that the call returns or writes, in its shape after the call.
  struct Product {
    Operand operand;
    const TensorValues* values = nullptr;
    std::optional<size_t> result;  // Its index among the results. None for a written argument.

    bool is_partial() const { return values->has(TensorValues::kPartial); }
    // Whether the trace has a hash that all of it must have.
    bool is_checked() const {
      return values->checked() && !values->has(TensorValues::kUninitialised);
    }
  };

  explicit Step(const Call& from);

  bool draws() const { return kind == Kind::kRun && call.replay.generator != 0; }
  // A generator's state counts as a storage, which each draw reads and writes.
  uint64_t generator_key() const { return mix(call.process_key(), call.replay.generator); }
  uint64_t key_of(const StoredPiece& piece) const { return call.process_key() + piece.storage; }

  const Call& call;
  Kind kind = Kind::kNoOperator;
  std::vector<Input> inputs;  // In the order of Call::inputs.
  std::vector<Product> products;
};

// The calls of a trace that a replay goes through: those of the chosen processes, in the order in
// which they ended. That is the order in which the recorder saw their effects.
struct StepSource {
  std::string path;
  std::function<bool(const ProcessInfo&)> is_chosen;
  std::optional<CallKey> also{};  // A call that is read whatever its process.

  // Calls `visit` with each step and its position until it returns false. Returns the warnings.
  std::vector<std::string> read(Progress& progress,
                                const std::function<bool(const Step&, size_t)>& visit) const;
};

// Throws TraceError unless the trace was recorded with --replayable.
void require_replayable(const std::string& path);

}  // namespace torchtap::replay
