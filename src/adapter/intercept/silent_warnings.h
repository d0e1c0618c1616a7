#pragma once

#include <c10/util/Exception.h>

namespace torchtap::adapter {

// Suppresses torch's warnings on this thread for the lifetime of this object.
class SilentWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace torchtap::adapter
