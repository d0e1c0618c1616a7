// Registration with torch, and the switches in the environment that make the device worse.
#pragma once

#include <torch/library.h>

#include <string>

namespace sim {

inline constexpr const char* kSummaryOperator = "torchtap::launch_summaries";

// Whether SIM_LACKS lists this name: "aten::arange.start_out", or "float64".
bool lacks(const std::string& name);
// Whether SIM_WRONG is this operator's name.
bool is_wrong(const std::string& name);

// Makes this the device's kernel for an operator, unless the operator has one already.
void implement(const std::string& name, torch::CppFunction kernel);

// In the order in which they are called, since the first kernel for an operator stays.
void register_runtime();
void register_summaries();
void register_lacking_operators();
void register_tensor_operators();
void register_copies();
void register_composites();
void register_cpu_kernels();
void register_autocast();

}  // namespace sim
