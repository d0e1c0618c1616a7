// What the exports call the things around a call.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/model/numbering.h"

namespace torchtap::output {

// "8183-eaf8b28c", as the names of its files begin. It tells equal pids of several hosts apart.
std::string process_label(const ProcessInfo& process);

// "rank 3, pid 8183".
std::string process_title(const ProcessInfo& process);

// The call's line in the text form, without a newline.
std::string text_of(const Entry& entry);

// The NaNs and Infs among what a call has written, if the trace holds values.
uint64_t non_finite_results(const Call& call);

struct Group {
  enum class Kind : uint8_t { kStep, kPhase, kModule, kNode };

  Kind kind{};
  std::string name;
  uint64_t node = 0;

  bool operator==(const Group&) const = default;
};

// From the outermost: the step, the phase, the root model, each module on the path down to the
// call's own, and in backward the autograd node.
std::vector<Group> groups_around(const Call& call);

}  // namespace torchtap::output
