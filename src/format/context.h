// Where a call comes from, as the recorder hands it to the writer. origin.h is the reader's side.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/layers.h"

namespace torchtap::format {

// A string that is known by its hash, so that the hot path compares no bytes. It owns nothing.
struct Text {
  uint64_t key = 0;  // 0 for no text at all, which differs from the empty one.
  std::string_view view;

  static Text of(std::string_view text);

  // An equal text that lives as long as the process. It takes no lock, so a fork cannot strand one.
  static const Text& intern(std::string_view text);
};

struct SourceLine {
  Text file;
  uint32_t line = 0;
  Text function;
};

// A place in the program.
struct Site {
  uint64_t key = 0;  // A hash of the rest: see seal().
  Text api;
  Text module;
  Text module_class;
  Text root_class;
  SourceLine source;
  std::vector<SourceLine> stack;  // The outermost frame first. Empty unless it was asked for.

  void seal();
};

struct Context {
  const Site* site = nullptr;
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
