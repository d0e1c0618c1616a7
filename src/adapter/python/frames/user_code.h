// Tells the user's own files from those of installed packages and the standard library.
#pragma once

#include <string_view>

#include "adapter/compat/cpython.h"

namespace torchtap::adapter {

// Where the package's name starts in the path of an installed file. 0 for any other path.
size_t package_start_in(std::string_view file);

// `callee` is the file of the frame that `frame` has called. Needs the GIL.
bool is_users_frame(RawFrame* frame, std::string_view callee);

}  // namespace torchtap::adapter
