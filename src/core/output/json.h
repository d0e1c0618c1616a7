#pragma once

#include <span>
#include <string>

#include "base/text/json_writer.h"
#include "core/model/numbering.h"

namespace torchtap::output {

// Writes the call object of `entry`. docs/json.md lists its fields. An `abridged` object has
// them all, but its lists of tensors and values are empty.
void write_call(JsonWriter& json, const Entry& entry, bool abridged = false);

// The list of a call's `fused`, or of some of those operators.
void write_fused_ops(JsonWriter& json, std::span<const FusedOp* const> ops);

// A call object as one line of strict JSON.
void append_json(std::string& out, const Entry& entry);

}  // namespace torchtap::output
