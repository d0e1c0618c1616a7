#pragma once

#include <string>

#include "base/text/json_writer.h"
#include "core/model/numbering.h"

namespace torchtap::output {

// Writes the call object of `entry`. docs/json.md lists its fields. An `abridged` object has
// them all, but its lists of tensors and values are empty.
void write_call(JsonWriter& json, const Entry& entry, bool abridged = false);

// The same as one line of strict JSON.
void append_json(std::string& out, const Entry& entry);

}  // namespace torchtap::output
