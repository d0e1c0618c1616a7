#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace torchtap::adapter {

// The generator that a random operator with these arguments draws from, if it has one.
std::optional<at::Generator> generator_of(std::span<const c10::IValue> arguments);

// A hash that changes with every draw, or 0 if the generator's state cannot be read.
uint64_t hash_of_state(const at::Generator& generator);

std::vector<uint8_t> state_of(const at::Generator& generator);

}  // namespace torchtap::adapter
