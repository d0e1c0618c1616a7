// A C++ mode that passes every call on, for Python to enter.
#include <torchtap/mode.h>

#include <cstdint>

namespace {

struct PassThrough : torchtap::Mode {
  void handle(torchtap::Call& call) override {
    ++calls;
    call.proceed();
  }

  static inline uint64_t calls = 0;
};

}  // namespace

extern "C" torchtap::ModeScope* pass_through_enter() {
  static auto* const mode = new PassThrough();
  return new torchtap::ModeScope(*mode);
}

extern "C" void pass_through_leave(torchtap::ModeScope* scope) { delete scope; }

extern "C" uint64_t pass_through_calls() { return PassThrough::calls; }
