// Modes handle the calls that reach a kernel. Each thread has its own stack of modes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "torchtap/call.h"
#include "torchtap/export.h"

namespace torchtap {

struct ModeOptions {
  // Names or shell patterns: "aten::mm", "aten::add.Tensor", "mylib::*".
  std::vector<std::string> ops = {"*"};
  // Marks a tool's own mode, which active_modes() lists only on request.
  bool infrastructure = false;
};

namespace adapter {
class MovedCursor;
class OperatorSet;
}  // namespace adapter

class TORCHTAP_API Mode {
 public:
  // Throws c10::ValueError if `options.ops` names an unknown operator.
  explicit Mode(ModeOptions options = {});
  Mode(const Mode&) = delete;
  Mode& operator=(const Mode&) = delete;
  virtual ~Mode();

  // This mode and the modes entered after it are off while handle() runs. Autograd's threads may
  // call it.
  virtual void handle(Call& call) = 0;

  bool is_infrastructure() const { return infrastructure_; }

 private:
  friend class ModeScope;

  std::shared_ptr<adapter::OperatorSet> selection_;  // Null for all operators.
  bool infrastructure_;
};

TORCHTAP_API std::shared_ptr<Mode> make_mode(Handler handler, ModeOptions options = {});

// Makes a mode the innermost of this thread. Scopes may end in any order.
class TORCHTAP_API ModeScope {
 public:
  // `mode` must outlive the scope, and the calls that began in it.
  explicit ModeScope(Mode& mode);
  explicit ModeScope(std::shared_ptr<Mode> mode);
  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;
  ~ModeScope();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

// Turns this thread's modes off while it lives, but not those that are entered meanwhile. It must
// be a local variable, because it ends in order with handlers and other ModesOff objects.
class TORCHTAP_API ModesOff {
 public:
  ModesOff();
  ModesOff(const ModesOff&) = delete;
  ModesOff& operator=(const ModesOff&) = delete;
  ~ModesOff();

 private:
  std::unique_ptr<adapter::MovedCursor> cursor_;
};

enum class Infrastructure : bool { kExclude, kInclude };

// The modes that would be offered a call made at this point, innermost first.
TORCHTAP_API std::vector<Mode*> active_modes(Infrastructure which = Infrastructure::kExclude);

}  // namespace torchtap
