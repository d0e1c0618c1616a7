// What the host has asked of the device. sim.py says what each counter means.
#pragma once

#include <string>
#include <string_view>

namespace sim {

void count(std::string_view counter);
void count_launch(std::string_view name);
void reset_counts();
// A line for each counter, and for each launched name: "counter waits 2", "launch aten::mm 1".
std::string format_counts();

}  // namespace sim
