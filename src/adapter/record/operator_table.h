#pragma once

#include <c10/util/flat_hash_map.h>

#include <memory>
#include <vector>

#include "adapter/record/operator_traits.h"
#include "adapter/record/route.h"
#include "adapter/record/value_encoder.h"
#include "base/words.h"
#include "format/context.h"

namespace torchtap::adapter {

Word new_operator_number();

// What the recorder needs to know about an operator, computed at its first call. The fields that
// every call reads come first and are stored inline, because kernels evict them from the CPU's
// caches between calls.
struct alignas(64) OperatorInfo {
  OperatorInfo(const c10::OperatorHandle& handle, const c10::FunctionSchema& schema);

  // A copy of the schema, unless the operator is built in. Other operators can be deregistered, and
  // a new one can then reuse the address.
  std::unique_ptr<c10::FunctionSchema> removable;
  Word number;
  const Text& name;
  uint32_t parameter_count;
  uint32_t result_count;
  bool mutates = false;
  bool is_view = false;
  bool is_aten = false;
  bool is_collective = false;
  bool returns_self = false;  // It works in place, and its only result is its first argument.
  bool has_enums = false;     // Whether any of `parameters` and `results` is no plain number.
  Routes routes;
  std::vector<Word> definition;  // The words of its operator note in the trace.
  std::vector<IntMeaning> parameters;
  std::vector<IntMeaning> results;
  OperatorTraits traits;
};

// One thread's operators, by the address of their schema.
class OperatorTable {
 public:
  // The result stays valid until drop_retired().
  OperatorInfo& get(const c10::FunctionSchema& schema) {
    const auto found = operators_.find(&schema);
    if (found != operators_.end() && !found->second->removable) [[likely]] {
      return *found->second;
    }
    return check(schema);
  }

  void drop_retired() {
    if (!retired_.empty()) retired_.clear();
  }

 private:
  OperatorInfo& check(const c10::FunctionSchema& schema);

  ska::flat_hash_map<const c10::FunctionSchema*, std::unique_ptr<OperatorInfo>> operators_;
  std::vector<std::unique_ptr<OperatorInfo>> retired_;
};

}  // namespace torchtap::adapter
