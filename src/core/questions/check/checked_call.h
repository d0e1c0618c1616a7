// A call as the rules see it: its tensors with their names and summaries, and which of them it
// reads and produces. This is worked out once for all rules.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/dtypes.h"

namespace torchtap::questions::check {

struct Operand : CallTensor {
  uint64_t storage = 0;  // See storage_key().
  std::string_view dtype;
  const TensorName* name = nullptr;
  // Summaries of the whole tensor. Null without --values, and if it may be uninitialised.
  const TensorValues* before = nullptr;
  const TensorValues* after = nullptr;
  bool read = false;  // An argument whose elements the call uses.

  bool has(TensorType::Flag flag) const { return (type.tensor().flags & flag) != 0; }
  bool requires_grad() const { return has(TensorType::kRequiresGrad); }
  bool is_named(TensorKind kind) const { return name != nullptr && name->kind == kind; }
  bool is_passed_as(std::string_view argument) const {
    return parameter != nullptr && parameter->name == argument;
  }
  Words sizes() const { return type.sizes(); }
  uint64_t device() const { return type.tensor().device.pack(); }
  uint64_t elements() const;
};

class CheckedCall {
 public:
  // Takes the place of the last call, and reuses its memory.
  void assign(const Call& call);

  const Call& call() const { return *call_; }
  const CallKey& key() const { return call_->key; }
  bool is(Trait trait) const { return model::is(*call_, trait); }
  bool in_phase(Phase phase) const { return call_->phase() == phase; }

  const std::vector<Operand>& inputs() const { return inputs_; }
  const std::vector<Operand>& outputs() const { return outputs_; }
  // What it has written or returned in new memory, each once. A view has none.
  const std::vector<const Operand*>& results() const { return results_; }

  // Calls `visit` with each argument whose elements go into `result`.
  template <typename Visit>
  void for_each_source(const Operand& result, const Visit& visit) const {
    if (by_item_.empty() || result.position < 0) {
      for (const Operand& input : inputs_) {
        if (input.read) visit(input);
      }
      return;
    }
    for (const Operand* input : by_item_[0]) visit(*input);
    if (const auto item = static_cast<size_t>(result.position) + 1; item < by_item_.size()) {
      for (const Operand* input : by_item_[item]) visit(*input);
    }
  }

  // The tensor passed for a parameter, or the one of its list that goes with `result`. Null if
  // there is none.
  const Operand* tensor(std::string_view parameter) const;
  const Operand* source(const Operand& result, std::string_view parameter) const;

  // The number or boolean passed for a parameter, or that item of a list of them, if it is one.
  std::optional<double> number(std::string_view parameter, int64_t item = 0) const;

  // What tells one line of the program from another: the innermost line, and the user's.
  uint64_t line() const { return line_; }
  uint64_t innermost_line() const { return innermost_line_; }
  // The same for one operator of one module on that line.
  uint64_t site() const;

 private:
  void find_results();
  void index_by_item();

  const Call* call_ = nullptr;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  std::vector<const Operand*> results_;
  // For a `_foreach_` call: the read tensors outside its lists, then those of each item.
  std::vector<std::vector<const Operand*>> by_item_;
  uint64_t origin_ = 0;  // The serial of the origin that `line_` is of.
  uint64_t innermost_line_ = 0;
  uint64_t line_ = 0;
};

// "aten.mm", and "f32[3, 4]".
std::string op_text(const Call& call);
std::string type_text(const Call& call, const Operand& tensor);

}  // namespace torchtap::questions::check
