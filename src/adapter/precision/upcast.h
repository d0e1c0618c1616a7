// `run --upcast`: computes chosen operators and modules in a wider float type.
//
// Note [Shadows]
// Autograd and the program rely on each result's dtype, so results keep it. But rounding after
// every call would not remove an overflow in the middle of a module. So the wide values are kept in
// a *shadow* of each result's storage. A later chosen call reads an element from the shadow if the
// shadow's value still rounds to the storage's. That one test handles views, and writes by other
// code.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <mutex>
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
  // Frees the shadows of storages that have been freed.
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

  // A pattern matches operator names, module paths (with all their submodules), or module classes.
  explicit Upcast(std::vector<std::string> patterns);

  void handle(Call& call) override;
  std::vector<Count> counts();

 private:
  std::vector<size_t> matching_patterns(const Call& call, const OriginRecord& record) const;

  const std::vector<std::string> patterns_;
  Shadows shadows_;
  std::mutex mutex_;
  std::vector<Count> counts_;
};

}  // namespace torchtap::adapter
