// Which of several hosts diverged first.
//
// On one host the earliest difference is found by the clock. The clocks of different hosts need not
// agree, so their earliest differences are compared by data flow. A difference that a rank has only
// received through a collective has its cause elsewhere, and loses to any other. Among the rest,
// the order in which the Reader gives their calls decides, which goes by calls and collectives.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/questions/diff/diff.h"

namespace torchtap::questions {

// `differences` holds the earliest of each host of run B, whose trace is at `path`.
size_t first_among_hosts(std::span<const Difference* const> differences, const std::string& path,
                         Progress& progress);

}  // namespace torchtap::questions
