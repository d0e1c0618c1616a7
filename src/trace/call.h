#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "trace/format.h"
#include "trace/segment.h"

namespace torchtap {

enum class Level : uint8_t { kCall, kOp, kAll };

// One entry into the dispatcher, as read back. A copy is self-sufficient.
struct Call {
  const Arguments* arguments = nullptr;
  const Results* results = nullptr;  // Null if the trace ends inside the call.
  std::vector<TensorRef> inputs;
  std::vector<TensorRef> outputs;

  uint64_t id = 0;  // Unique in the trace, and rising in the order in which a thread begins calls.
  std::optional<uint64_t> parent;
  uint32_t depth = 0;
  ThreadInfo thread;

  uint64_t start_ns = 0;  // Since the trace began.
  uint64_t duration_ns = 0;
  uint64_t children_ns = 0;
  uint64_t nested_ops_ns = 0;

  // The owners of `arguments` and `results`. A call can span segments.
  std::shared_ptr<const Segment> first_segment;
  std::shared_ptr<const Segment> last_segment;

  const Operator& op() const { return *arguments->op; }
  const SegmentHeader& header() const { return first_segment->header(); }
  bool finished() const { return results != nullptr; }
  bool raised() const { return finished() && (results->flags & kResultRaised) != 0; }
  bool inner() const { return arguments->role == Role::kInner; }

  bool at(Level level) const {
    switch (level) {
      case Level::kCall:
        return depth == 0 && !inner();
      case Level::kOp:
        return finished() ? (results->flags & kResultIsOp) != 0 : arguments->role == Role::kKernel;
      case Level::kAll:
        break;
    }
    return true;
  }

  // The duration, less that of the calls of `level` that are nested in this one.
  uint64_t self_ns(Level level) const {
    if (level == Level::kCall) return duration_ns;
    return duration_ns - (level == Level::kOp ? nested_ops_ns : children_ns);
  }
};

}  // namespace torchtap
