// The memory of a trace as series over time, for Perfetto.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/reader/progress.h"

namespace torchtap::output {

// Receives a process's key, the name of a series, a time and a number of bytes.
using CounterSink = std::function<void(uint64_t, const std::string&, uint64_t, uint64_t)>;

// Each pool has its total at every call that changes it, and each kind at a few thousand moments.
void read_memory_counters(const std::vector<std::string>& paths, const CounterSink& sink,
                          Progress& progress);

}  // namespace torchtap::output
