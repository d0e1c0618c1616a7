// The context of a call, as the recorder passes it to the writer. core/reader/origin.h has the
// reader's counterparts.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "format/fused_write.h"

namespace torchtap::format {

// A string identified by its hash, so that the hot path compares no bytes. It owns nothing.
struct Text {
  uint64_t key = 0;  // 0 for no text, which differs from the empty string.
  std::string_view view;

  static Text of(std::string_view text);

  // An equal text that lives as long as the process. It takes no lock, so it is safe across a fork.
  static const Text& intern(std::string_view text);
};

// A source location.
struct LocationRecord {
  Text file;
  uint32_t line = 0;
  Text function;
};

struct FusedOpRecord {
  Text op;
  Text module;
  Text module_class;
  LocationRecord source;  // Neither has a function.
  LocationRecord user;
  uint64_t flags = 0;  // The kFused flags.
};

// The program's operators that a call in Inductor's code carries out.
struct FusionRecord {
  uint64_t key = 0;
  std::vector<FusedOpRecord> ops;
  std::vector<FusedWrite> writes;  // Empty if they are unknown, and for an operator.

  void compute_key();
};

// The origin of a call, in the form in which it is written to a trace.
struct OriginRecord {
  uint64_t key = 0;  // A hash of the other fields, set by compute_key().
  Text api;
  Text module;
  Text module_class;
  Text root_class;
  LocationRecord source;
  // Where the package's name starts in the file of `source`, or 0 if that is not a library's file.
  uint32_t package_start = 0;
  LocationRecord user;  // The innermost frame outside installed packages and the standard library.
  std::vector<LocationRecord> stack;  // The outermost frame first. Empty unless it was asked for.
  const FusionRecord* fusion = nullptr;

  void compute_key();
};

// Its keys must be hashes: the writer adds them up to compare two contexts.
struct Context {
  const OriginRecord* origin = nullptr;
  std::span<const Text> scopes;
  uint64_t scopes_key = 0;  // 0 if there are none.
  uint64_t flags = 0;       // A Phase, and the kContext flags.
  uint64_t step = 0;
  // The autograd node that is running, and the operator that built it.
  Text node_name;
  Text forward_op;
  uint64_t node = 0;
};

}  // namespace torchtap::format
