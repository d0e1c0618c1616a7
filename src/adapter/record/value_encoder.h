#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "adapter/record/kernel_call.h"
#include "adapter/record/tensor_facts.h"
#include "base/words.h"
#include "format/values.h"

namespace torchtap::adapter {

// The dispatcher boxes enums as integers. Only the schema tells them apart.
enum class IntMeaning : uint8_t { kNumber, kDtype, kLayout, kMemoryFormat };
IntMeaning meaning_of(const c10::Argument& argument);

// Encodes IValues as the words of a signature, and collects their tensors. It is reused, so it
// allocates only for a call that is larger than any before.
class ValueEncoder {
 public:
  void clear() {
    words_.clear();
    tensors_.clear();
    totals_ = {};
  }

  void put(const c10::IValue& value, IntMeaning meaning, size_t depth = 0);
  void put_defined(const at::Tensor& tensor);
  void put_tensors(std::span<const at::Tensor* const> tensors);  // As a list. They are defined.
  void put_kernel_argument(const KernelArgument& argument);

  WordBuffer& words() { return words_; }
  std::span<const SeenTensor> tensors() const { return tensors_; }
  // Its hash is of all the words that put() and put_defined() have added.
  const TensorTotals& totals() const { return totals_; }

 private:
  void put_word(Word word);
  void put_scalar(Tag tag, Word bits);
  void hash_from(size_t start);
  void put_wrapped(const at::Tensor& tensor);
  void put_rare(const c10::IValue& value, size_t depth);
  void put_items(bool list, c10::ArrayRef<c10::IValue> items, size_t depth);
  bool has_room(size_t words) const;

  WordBuffer words_;
  PlainVector<SeenTensor> tensors_;
  TensorTotals totals_;
};

// The words that end a segment note: torch's version, then the Python names of torch's enums.
std::vector<Word> vocabulary(std::string_view torch_version);

}  // namespace torchtap::adapter
