// The labels and nested groups under which the exports show a call.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/output/text.h"

namespace torchtap::output {

// "rank 3, pid 8183".
std::string process_title(const ProcessInfo& process);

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
