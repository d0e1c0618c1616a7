#pragma once

#include <exception>

namespace torchtap::adapter {

// Runs `action` on the way between the program and torch, where a C++ exception would end the
// process. Only running out of memory raises one, and the trace then lacks a fact.
template <typename Action>
void quietly(const Action& action) {
  try {
    action();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace torchtap::adapter
