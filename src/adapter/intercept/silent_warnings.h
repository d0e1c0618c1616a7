#pragma once

#include <c10/util/Exception.h>

#include "base/layers.h"

namespace torchtap::adapter {

// Drops the warnings that torch gives on this thread while it lives.
class SilentWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace torchtap::adapter
