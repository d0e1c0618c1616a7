#pragma once

#include <cstdint>
#include <unordered_map>
#include <utility>

#include "core/model/cost.h"
#include "core/reader/signature_cache.h"

namespace torchtap::model {

// The cost of each call at one level. It must see the calls of all levels, as they end.
class CostMeter {
 public:
  explicit CostMeter(Level level) : level_(level) {}

  // At level `call` the outermost call bears the cost of those in it.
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
