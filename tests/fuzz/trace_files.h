// Turns a fuzzer's input into traces on disk. targets.h gives its form.
#pragma once

#include <string>
#include <string_view>

#include "core/model/listing.h"

namespace torchtap::test {

struct Asked {
  std::string path;
  std::string other_path;
  uint8_t variant = 0;
  Progress progress;

  Level level() const { return static_cast<Level>(variant % 3); }
  bool odd() const { return variant % 2 != 0; }

  // Events are read wherever the trace can have them.
  Selection selection() const {
    return {.level = level(), .events = Reader(path).any_recorded(kRecordedProgram)};
  }
};

// Writes the files of a whole input, and asks the question. False if the trace is refused.
bool ask_about(std::string_view input, bool two_traces, void (*question)(Asked&));

}  // namespace torchtap::test
