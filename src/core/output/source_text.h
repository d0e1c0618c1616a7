// How text shows source lines. JSON keeps them as they were recorded.
#pragma once

#include <string>
#include <string_view>

#include "core/reader/origin.h"

namespace torchtap::output {

// "peft/tuners/lora/layer.py", if the origin's file belongs to a library.
OptionalText package_file(const Origin& origin);

// The user's line first, then any library's: "train.py:12 > peft/tuners/lora/layer.py:771". Empty
// if the origin has no file. The result is not escaped.
std::string source_text(const Origin& origin);

}  // namespace torchtap::output
