// Stands in for torch under the sanitizers. Each operator returns its first tensor, or a copy of
// it, which is the right type for most. Storages are exact allocations, so ASan sees any overrun.
#pragma once

#include "format/executor.h"

namespace torchtap::test {

extern const format::ExecutorTable kEchoExecutor;

}  // namespace torchtap::test
