#pragma once

#include <c10/util/flat_hash_map.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "record/operator_traits.h"
#include "record/route.h"
#include "record/value_encoder.h"
#include "trace/context.h"
#include "trace/words.h"

namespace torchtap {

// What the recorder needs to know of an operator, worked out on its first call.
struct OperatorInfo {
  OperatorInfo(const c10::OperatorHandle& handle, const c10::FunctionSchema& schema);

  Word number() const { return definition[0]; }

  const Text& name;
  Routes routes;
  OperatorTraits traits;
  std::vector<IntMeaning> parameters;
  std::vector<IntMeaning> results;
  bool mutates = false;
  bool is_view = false;
  bool is_aten = false;
  std::vector<Word> definition;  // Its operator note.
};

// One thread's operators, by the address of their schema.
class OperatorTable {
 public:
  // Tells every table that an address may now belong to another operator.
  static void invalidate_all() { epoch().fetch_add(1, std::memory_order_release); }

  // The result stays valid until drop_retired().
  OperatorInfo& get(const c10::FunctionSchema& schema) {
    if (epoch().load(std::memory_order_acquire) == epoch_) [[likely]] {
      if (const auto found = operators_.find(&schema); found != operators_.end()) [[likely]] {
        return *found->second;
      }
    }
    return add(schema);
  }

  void drop_retired() { retired_.clear(); }

 private:
  static std::atomic<uint64_t>& epoch() {
    static constinit std::atomic<uint64_t> value = 0;
    return value;
  }

  OperatorInfo& add(const c10::FunctionSchema& schema);

  uint64_t epoch_ = 0;
  ska::flat_hash_map<const c10::FunctionSchema*, std::unique_ptr<OperatorInfo>> operators_;
  std::vector<std::unique_ptr<OperatorInfo>> retired_;
};

// Invalidates the tables now, and whenever an operator is deregistered while the handle lives.
c10::RegistrationHandleRAII watch_operators();

}  // namespace torchtap
