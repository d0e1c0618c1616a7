// Which rank sent the non-finite values that a collective delivered.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "core/questions/nan/ledger.h"

namespace torchtap::questions {

class Transfers {
 public:
  explicit Transfers(const NanLedger& ledger) : ledger_(ledger) {}

  void send(const Call& call, const TensorValues& values, const CallMark& mark, Taint taint);
  // For a source whose cause is kCollective: `values` have arrived, and `call` reads them first.
  void receive(const Call& call, const TensorValues& values, Taint taint);

  // The taint that was sent to become this source, or 0. Ask once the whole trace is read, since a
  // sender's call can end after its data has arrived.
  Taint sender_of(uint32_t source) const;

 private:
  struct Endpoint {
    uint64_t process = 0;
    uint64_t host = 0;  // A hash of its name.
    uint64_t step = 0;
    uint64_t hash = 0;  // Of the tensor.

    static Endpoint of(const Call& call, const TensorValues& values);
  };
  struct Sent {
    Endpoint from;
    uint64_t group;
    uint64_t collective;
    uint64_t time_ns;
    Taint taint;
  };

  const NanLedger& ledger_;
  std::vector<Sent> sent_;
  std::unordered_map<uint32_t, Endpoint> receivers_;  // Of each collective source.
};

}  // namespace torchtap::questions
