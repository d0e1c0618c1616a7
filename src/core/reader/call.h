#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/reader/origin.h"
#include "core/reader/segment.h"
#include "format/format.h"
#include "format/memory_events.h"
#include "format/stored_data.h"
#include "format/tensor_values.h"
#include "format/value_reader.h"

namespace torchtap::reader {

enum class Level : uint8_t { kCall, kOp, kAll };

// Identifies a call, and stays the same from one pass over a trace to the next.
struct CallKey {
  uint64_t stream = 0;  // A hash of its process and stream.
  uint64_t ordinal = 0;

  auto operator<=>(const CallKey&) const = default;
};

// Where the saved arguments of a call are.
struct Capture {
  struct Extent {
    uint64_t offset = 0;
    uint64_t bytes = 0;
  };

  uint64_t file = 0;
  Extent random_state;
  std::vector<std::optional<Extent>> inputs;  // From the first element of each to its last.
};

// One entry into the dispatcher, as read back. A copy keeps alive all that it points to.
struct Call {
  const Arguments* arguments = nullptr;
  const Results* results = nullptr;  // Null if the trace ends inside the call.
  std::vector<TensorRef> inputs;
  std::vector<TensorRef> outputs;

  uint64_t id = 0;  // Unique in the trace, and rising in the order in which a thread begins calls.
  std::optional<uint64_t> parent;
  uint32_t depth = 0;
  bool within_op = false;  // It is nested in a call that reaches a kernel.
  ThreadInfo thread;
  CallKey key;
  CallContext context;

  // The autograd nodes that it built. The range includes any that nested calls built.
  uint64_t first_node = 0;
  uint64_t nodes = 0;
  std::vector<TensorValues>
      values;                 // The decoder has checked that each belongs to a tensor of the call.
  uint64_t random_state = 0;  // A hash of the generator that it drew from, or 0.
  uint64_t settings = 0;      // Packed Settings, if it has summaries and the trace records them.
  std::optional<Capture> capture;
  // In a replayable trace: what memory holds once the call has ended, and how to repeat the call.
  std::vector<StoredPiece> stored;
  ReplayNote replay;
  // With --memory: what has happened to the memory of its process since the last such batch.
  uint64_t memory_batch = 0;
  std::vector<MemoryEvent> memory;

  bool setup = false;  // It began before its process first called a model.
  // By the index of the tensor. They may be shorter than `inputs` and `outputs`, and hold nulls.
  std::vector<const TensorName*> input_names;
  std::vector<const TensorName*> output_names;
  std::vector<SavedTensor> saved;          // In ascending order.
  std::shared_ptr<const CallError> error;  // Set if it raised.
  std::optional<Collective> collective;

  // Set in a copy that stands for a part of a fused kernel: see core/model/kernels.h.
  std::optional<uint32_t> part;
  Traits part_traits = 0;

  uint64_t start_ns = 0;  // Since the trace began.
  uint64_t duration_ns = 0;
  uint64_t children_ns = 0;
  uint64_t nested_ops_ns = 0;

  // The owners of `arguments` and `results`. A call can span segments.
  std::shared_ptr<const Segment> first_segment;
  std::shared_ptr<const Segment> last_segment;
  std::shared_ptr<const void> names_owner;  // For names that belong to neither segment.

  const Operator& op() const { return *arguments->op; }
  const SegmentHeader& header() const { return first_segment->header(); }
  bool finished() const { return results != nullptr; }
  // An exception left the call, so it has no results. That is either a failure or control flow.
  bool raised() const { return finished() && (results->flags & kResultRaised) != 0; }
  bool interrupted() const { return error && error->control_flow; }
  bool failed() const { return raised() && !interrupted(); }
  bool inner() const { return arguments->role == Role::kInner; }
  bool marker() const { return arguments->role == Role::kMarker; }

  // Events are at no level, and are read only on request: see Reader::include_events().
  bool is_event() const { return op().has(kOperatorEvent); }
  std::optional<EventKind> event() const { return op().event; }
  // These two need event(). EventKind says what they mean.
  std::string_view event_name() const { return ValueReader(arguments->values).text(); }
  int64_t event_number() const {
    ValueReader reader(arguments->values);
    reader.text();
    return reader.value().integer();
  }

  const TensorName* input_name(size_t index) const {
    return index < input_names.size() ? input_names[index] : nullptr;
  }
  const TensorName* output_name(size_t index) const {
    return index < output_names.size() ? output_names[index] : nullptr;
  }
  const TensorName* name_of(const TensorValues& summary) const {
    return summary.access == Access::kResult ? output_name(summary.tensor)
                                             : input_name(summary.tensor);
  }
  // Whether the autograd node that the call built holds this argument or result. None if the
  // trace does not tell.
  std::optional<bool> saves(size_t index, bool result) const {
    // The calls that a composite makes build its nodes, and may save views of its arguments.
    const bool composite =
        arguments->role == Role::kPassesOn && nodes == 0 && grad_enabled() == true;
    if (!header().has(kRecordedProgram) || !finished() || composite ||
        (results->flags & kResultSavedUnknown) != 0) {
      return std::nullopt;
    }
    return std::ranges::binary_search(saved, saved_tensor(index, result));
  }

  const Origin& origin() const {
    static const Origin unknown;
    return context.origin != nullptr ? *context.origin : unknown;
  }
  const Scopes& scopes() const {
    static const Scopes none;
    return context.scopes != nullptr ? *context.scopes : none;
  }
  Phase phase() const {
    const uint64_t code = context.flags & kContextPhaseMask;
    return code == kContextPhaseMask ? Phase::kForward : static_cast<Phase>(code);
  }
  bool compiled() const { return (context.flags & kContextCompiled) != 0; }
  bool compiling() const { return (context.flags & kContextCompiling) != 0; }
  bool recomputed() const { return (context.flags & kContextRecomputed) != 0; }
  // None if the trace does not record it.
  std::optional<bool> grad_enabled() const {
    if (!header().has(kRecordedGradients)) return std::nullopt;
    return (context.flags & kContextGradEnabled) != 0;
  }
  // The flag of the call's module. None outside a module's forward code, too.
  std::optional<bool> training() const {
    if ((context.flags & (kContextTraining | kContextEvaluating)) == 0) return std::nullopt;
    return (context.flags & kContextTraining) != 0;
  }

  // Tensor and storage ids are unique only within one process.
  uint64_t process_key() const { return header().process.key(); }
  const TensorRef& tensor_of(const TensorValues& summary) const {
    return (summary.access == Access::kResult ? outputs : inputs)[summary.tensor];
  }

  bool at(Level level) const {
    switch (level) {
      case Level::kCall:
        return depth == 0 && !inner() && !marker();
      case Level::kOp:
        return finished() ? (results->flags & kResultIsOp) != 0 : arguments->role == Role::kKernel;
      case Level::kAll:
        break;
    }
    return !is_event();
  }

  // The duration, less that of the calls of `level` that are nested in this one.
  uint64_t self_ns(Level level) const {
    if (level == Level::kCall) return duration_ns;
    return duration_ns - (level == Level::kOp ? nested_ops_ns : children_ns);
  }
};

struct Argument {
  const Parameter* parameter;
  Words words;
  size_t tensor_count;

  Value value() const { return ValueReader(words).value(); }
};

// The value passed for a parameter, with its items if it is a list. Empty if there is no such
// parameter.
inline Words argument_named(const Call& call, std::string_view name) {
  ValueReader reader(call.arguments->values);
  for (const Parameter& parameter : call.op().parameters) {
    size_t tensors = 0;
    const Words value = reader.skip(tensors);
    if (parameter.name == name) return value;
  }
  return {};
}

// One for each parameter of the call's operator.
inline std::vector<Argument> arguments_of(const Call& call) {
  std::vector<Argument> arguments;
  arguments.reserve(call.op().parameters.size());
  ValueReader reader(call.arguments->values);
  for (const Parameter& parameter : call.op().parameters) {
    size_t tensors = 0;
    const Words words = reader.skip(tensors);
    arguments.push_back({&parameter, words, tensors});
  }
  return arguments;
}

}  // namespace torchtap::reader
