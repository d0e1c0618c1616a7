// How text shows source lines. JSON keeps them as they were recorded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/reader/origin.h"

namespace torchtap::output {

// "peft/tuners/lora/layer.py", if the origin's file belongs to a library.
OptionalText package_file(const Origin& origin);

// The user's line first, then any library's: "train.py:12 > peft/tuners/lora/layer.py:771". Empty
// if the origin has no file. The result is not escaped.
std::string source_text(const Origin& origin);

// The lines and modules of a generated call's operators: "model.py:10,12 loss.py:3  head". Empty
// for other calls. The result is not escaped.
std::string fused_lines_text(const Origin& origin);

// One for each of the first few lines and modules: "aten.log, aten.mul at model.py:10 in head".
std::vector<std::string> fused_texts(const Fusion& fusion);

}  // namespace torchtap::output
