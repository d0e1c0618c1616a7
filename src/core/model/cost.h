// The work of a call, from its shapes.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <utility>

#include "core/reader/call.h"
#include "core/reader/signature_cache.h"

namespace torchtap::model {

struct Cost {
  uint64_t flops = 0;  // Of matmuls, convolutions and attention; a multiply-add is two.
  uint64_t bytes = 0;  // Of the results that it makes and the arguments that it writes.

  // Saturates rather than wraps.
  Cost& operator+=(const Cost& other);
};

// Zero for a call that is not of level `op`, raised or is unfinished. Calls with the same
// signatures have the same cost.
Cost cost_of(const Call& call);

// The cost of each call at one level. It must see the calls of all levels, in the order they end.
class CostMeter {
 public:
  explicit CostMeter(Level level) : level_(level) {}

  // At level `call`, the cost of nested calls is charged to the outermost call.
  Cost charge(const Call& call) {
    Cost cost;
    if (call.finished() && call.at(Level::kOp)) {
      cost = costs_.get(mix(call.arguments->serial, call.results->serial) | uint64_t{1} << 63,
                        [&] { return cost_of(call); });
    }
    if (level_ != Level::kCall) return cost;
    Cost& nested = nested_[call.key.stream];
    nested += cost;
    return call.depth == 0 ? std::exchange(nested, {}) : Cost();
  }

 private:
  Level level_;
  SignatureCache<Cost> costs_;
  std::unordered_map<uint64_t, Cost> nested_;
};

}  // namespace torchtap::model
