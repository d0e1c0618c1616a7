// `run --upcast`: computes chosen operators and modules in a wider float type.
//
// Note [Shadows]
// Autograd and the program rely on each result's dtype, so that stays. But rounding after every
// call would leave an overflow in the middle of a module where it was. So the wide values are kept
// beside each result's storage, and a later chosen call reads those wherever they still round to
// what the storage holds. That one test covers views, and writes by anyone else.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "adapter/origin/locator.h"
#include "torchtap/mode.h"

namespace torchtap::adapter {

class Shadows {
 public:
  at::Tensor widen(const at::Tensor& tensor, c10::ScalarType dtype);
  void keep(const at::Tensor& tensor, const at::Tensor& wide);
  // Frees those whose storage is gone.
  void sweep();

 private:
  struct Shadow {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    c10::ScalarType narrow;
    at::Tensor values;  // One for each element of the storage.
  };

  // The part of a shadow that `tensor` views, or an undefined tensor.
  at::Tensor find(const at::Tensor& tensor);

  std::mutex mutex_;
  std::unordered_map<const c10::StorageImpl*, Shadow> shadows_;
};

class Upcast final : public Mode {
 public:
  struct Count {
    uint64_t matched = 0;
    uint64_t widened = 0;
  };

  // Each pattern stands for operators, for modules by path with all inside them, or for a class.
  explicit Upcast(std::vector<std::string> patterns);

  void handle(Call& call) override;
  std::vector<Count> counts();

 private:
  std::vector<size_t> matching_patterns(const Call& call, const Site& site) const;

  const std::vector<std::string> patterns_;
  Shadows shadows_;
  std::mutex mutex_;
  std::vector<Count> counts_;
};

}  // namespace torchtap::adapter
