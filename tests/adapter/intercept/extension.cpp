// The C++ API in a Python process.
#include <torchtap/functional.h>

#include "../../../benchmarks/native_mode.cpp"  // NOLINT(bugprone-suspicious-include)

extern "C" torchtap::FunctionalVariant* functional_variant(const char* op) {
  return new torchtap::FunctionalVariant(op);
}

extern "C" void drop_functional_variant(torchtap::FunctionalVariant* variant) { delete variant; }

extern "C" size_t active_mode_count() { return torchtap::active_modes().size(); }
