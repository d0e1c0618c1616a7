#pragma once

#include <string>

#include "analysis/numbering.h"

namespace torchtap {

struct TextStyle {
  bool colour = false;
  bool indent = false;   // By depth.
  bool columns = false;  // Index and duration in front.
  bool pid = false;      // With the columns.
  bool thread = false;   // With the columns.
};

// Appends one line in the text form: "$4: bf16[2, 4] = aten.mm.default($3, $2)\n".
void append_text(std::string& out, const Entry& entry, const TextStyle& style);

}  // namespace torchtap
