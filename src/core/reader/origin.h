// Where a call comes from, as read back. The texts belong to the call's segment.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/layers.h"
#include "base/words.h"
#include "format/fused_write.h"

namespace torchtap::reader {

using OptionalText = std::optional<std::string_view>;

struct StackFrame {
  OptionalText file;
  uint32_t line = 0;
  OptionalText function;

  uint64_t line_hash() const { return mix(hash_text(file.value_or("")), line); }
};

// One of the program's operators that Inductor has put into a call.
struct FusedOp {
  std::string_view op;  // "aten::log"
  OptionalText module;
  OptionalText module_class;
  StackFrame source;  // Neither has a function.
  StackFrame user;
  uint64_t flags = 0;  // The kFused flags.
};

struct Fusion {
  std::vector<FusedOp> ops;
  // Empty if they are unknown. Their indices of `ops` are valid, but not always their parameters.
  std::vector<FusedWrite> writes;
  uint64_t key = 0;  // A hash of the operators, with their modules and lines.
};

struct Origin : StackFrame {
  OptionalText api;
  OptionalText module;  // Empty for a root model.
  OptionalText module_class;
  OptionalText root_class;
  StackFrame user;  // The innermost frame outside installed packages and the standard library.
  // Where the package's name starts in `file`, or 0 if the file is not known to be a library's.
  size_t package_start = 0;
  std::vector<StackFrame> stack;  // The outermost frame first.
  std::optional<Fusion> fusion;   // Set for a call that Inductor has generated.
  uint64_t serial = 0;            // Unique, as a key for caches. 0 for the unknown origin.
};

// The record_function ranges around a call, the outermost first.
using Scopes = std::vector<std::string_view>;

// The state that a stream's context records have set when a call begins.
struct CallContext {
  const Origin* origin = nullptr;
  const Scopes* scopes = nullptr;
  uint64_t flags = 0;
  uint64_t step = 0;
  OptionalText node_name;
  OptionalText forward_op;
  uint64_t node = 0;
};

}  // namespace torchtap::reader
