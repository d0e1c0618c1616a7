#pragma once

#include <string>

#include "analysis/numbering.h"

namespace torchtap {

// Appends the call object of `entry` as one line of strict JSON. docs/cli.md lists its fields.
void append_json(std::string& out, const Entry& entry);

}  // namespace torchtap
