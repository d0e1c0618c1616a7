// What a trace knows about a call besides its arguments and origin: the names of its tensors, why
// it raised, and the collective that it belongs to.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/words.h"
#include "format/format.h"

namespace torchtap::reader {

struct TensorName {
  std::string name;  // As in named_parameters(), then ".grad" or an optimizer's key.
  TensorKind kind = TensorKind::kParameter;
  bool shard = false;  // The tensor is only this rank's part, as under FSDP2.
  size_t stem = 0;
  // Two models can have the same names. They are numbered from 0 within each process.
  uint64_t model = 0;
  std::string model_class;

  // The name of the parameter or buffer: "fc.weight" for "fc.weight.grad".
  std::string_view owner() const { return std::string_view(name).substr(0, stem); }

  static TensorName parse(Words note);
};

// "parameter", "buffer", "gradient" or "optimizer_state".
std::string_view kind_name(TensorKind kind);

// The exception of a call that raised, as Python saw it.
struct CallError {
  std::string type;  // Empty if it never reached Python.
  std::string message;
  bool control_flow = false;  // Not a failure: checkpointing uses one to end a recomputation early.

  static CallError parse(Words note);
};

struct Collective {
  // The ranks `first`, `first + stride` and so on.
  struct Run {
    int64_t first = 0;
    int64_t count = 0;
    int64_t stride = 0;
  };
  enum class State : uint8_t { kUnknown, kPending, kCompleted, kFailed };

  std::string group;         // torch's name for the process group.
  std::vector<Run> members;  // Global ranks, in the group's order. Empty if they are unknown.
  uint64_t sequence = 0;     // torch's count of the group's operations, including this one.
  int64_t peer = -1;         // The global rank at the other end of a send or receive.
  // The call is not the collective itself, but one that the group makes to carry it out.
  bool worker = false;
  uint64_t number = 0;           // Among the collectives of its process.
  std::optional<uint64_t> slot;  // In the file of completions. None if its backend tells none.
  State state = State::kUnknown;
  uint64_t end_ns = 0;  // When it completed or failed, on the clock of Call::start_ns.

  bool has_ended() const { return state == State::kCompleted || state == State::kFailed; }
  std::vector<int64_t> ranks() const;
  // A hash of the group's name and members, since groups without a common rank can share a name.
  uint64_t group_key() const;

  static Collective parse(Words note);
};

// "unknown", "pending", "completed" or "failed".
std::string_view state_name(Collective::State state);

// The exception that ended a process or a `record` block.
struct ProcessException {
  std::string type;
  std::string message;
  std::string file;  // The innermost frame. Empty if there is none.
  uint32_t line = 0;
  std::string user_file;
  uint32_t user_line = 0;

  static std::optional<ProcessException> parse(std::string_view file);
};

}  // namespace torchtap::reader
