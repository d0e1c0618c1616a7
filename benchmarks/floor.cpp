// The least that any passive observer costs: an empty callback that asks for inputs and outputs.
#include <ATen/record_function.h>

#include <cstdint>
#include <memory>

extern "C" [[gnu::visibility("default")]] uint64_t floor_start() {
  return at::addGlobalCallback(
      at::RecordFunctionCallback(
          [](const at::RecordFunction&) { return std::unique_ptr<at::ObserverContext>(); },
          [](const at::RecordFunction&, at::ObserverContext*) {})
          .needsInputs(true)
          .needsOutputs(true)
          .scopes({at::RecordScope::FUNCTION}));
}

extern "C" [[gnu::visibility("default")]] void floor_stop(uint64_t handle) {
  at::removeCallback(handle);
}
