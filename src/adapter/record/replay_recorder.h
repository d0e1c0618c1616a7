// `run --replayable`: finds the data that a replay cannot recompute.
//
// The recorder keeps track of what a replay would hold (replay_memory.h). Before each call it looks
// at every argument that the call reads, and stores it unless the replay has it:
//
//   - Bytes that no replayed call has written are stored. They are a weight as loaded, a batch, the
//     result of a collective, or whatever filled an `empty` behind the dispatcher.
//   - Known bytes may have been changed from outside since. --values has just summarised the
//     argument, so its summary is compared with that of a known view: of the same elements, or else
//     of a view not much larger, which is scanned again. If they differ, the argument is stored.
//   - With no such view, the bytes are trusted, unless the program is known to reach them from
//     outside torch. A device's summaries come too late for any comparison.
//
// A call that replay cannot run, such as a custom operator or a fused kernel, has what it wrote
// stored after it. A generator's state is stored when it is not what the last draw left.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "adapter/record/replay_memory.h"
#include "adapter/record/value_recorder.h"
#include "format/stored_data.h"

namespace torchtap::adapter {

// For one thread. Callers must hold no lock, because a copy from a device can wait for the GIL.
class ReplayRecorder {
 public:
  // Stores the bytes, and writes the note of the piece.
  using Store = c10::function_ref<void(StoredPiece, std::span<const uint8_t>)>;

  struct Ending {
    ReplayNote note;
    std::vector<uint8_t> random_state;  // For the note's blob.
  };

  // Precedes `begin`. torch.asarray(storage), with which safetensors loads weights, calls `set_`
  // and then wraps the memory as from_numpy does. NumPy has no share in that memory, and to expose
  // it would have each weight scanned again at each use.
  void note_storage_argument(std::span<const c10::IValue> arguments);

  // Each follows the method of `values` that has the same name. With `can_rerun`, a replay could
  // repeat the call from its record, given its arguments' memory.
  void begin(const OperatorTraits& op, const ValueRecorder& values, bool can_rerun, Store store);
  Ending end(const OperatorTraits& op, const ValueRecorder& values, bool can_rerun, Store store);
  void unwind(size_t depth) { calls_.resize(std::min(depth, calls_.size())); }
  size_t depth() const { return calls_.size(); }

  // From now on, NumPy or another library can write to the tensor's storage at any time.
  static void expose(const c10::TensorImpl& tensor);
  // The program has taken the tensor's address, perhaps to write to it.
  static void address_taken(const c10::TensorImpl& tensor);

 private:
  struct OpenCall {
    bool reruns = false;
    std::vector<uint64_t> storages;  // Of its arguments.
    std::optional<at::Generator> generator;
    uint64_t state_hash = 0;
    std::vector<uint8_t> random_state;  // Kept if a draw would have to store it.
  };

  void begin_draw(OpenCall& call, const ValueRecorder& values);
  void end_draw(OpenCall& call, uint64_t bytes, Ending& ending);
  void provide(const TensorMemory& memory, const TensorValues& values, bool strict, Store store);
  void declare(const TensorMemory& memory, Store store);
  void note_change(const StorageEntry& entry);

  std::vector<OpenCall> calls_;
  // The Storage argument of the latest call and of the one before it. They are only compared.
  const c10::StorageImpl* given_storage_ = nullptr;
  const c10::StorageImpl* storage_given_before_ = nullptr;
};

}  // namespace torchtap::adapter
