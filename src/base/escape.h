// Text from a trace or a user is untrusted: it may hold control characters or not be UTF-8.
#pragma once

#include <string>
#include <string_view>

#include "base/layers.h"

namespace torchtap::base {

// Appends `text`, escaping control and invisible characters as Python's repr does. If `quote` is
// not 0, that character and the backslash are escaped too.
void append_escaped(std::string& out, std::string_view text, char quote = 0);

// `text` in quotes, as Python's repr gives it.
std::string in_quotes(std::string_view text);

// Appends `text` unescaped. Bytes that are not UTF-8 become U+FFFD.
void append_utf8(std::string& out, std::string_view text);

// Appends `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
void append_json_string(std::string& out, std::string_view text);

}  // namespace torchtap::base
