// Wrapper tensors: tensors that hold other tensors, and handle their operators below autograd.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "torchtap/call.h"
#include "torchtap/export.h"

namespace torchtap {

// Derive from this class, and create the tensor with wrap(). Autograd records the wrapper tensor's
// history, so the inner tensors must not require gradients.
class TORCHTAP_API Wrapper {
 public:
  // The first inner tensor gives the dtype and the dispatch backend.
  explicit Wrapper(std::vector<at::Tensor> inner);
  Wrapper(const Wrapper&) = delete;
  Wrapper& operator=(const Wrapper&) = delete;
  virtual ~Wrapper();

  const std::vector<at::Tensor>& inner() const { return inner_; }

  // Handles each call in which this wrapper is the first argument of its type. Unwrap the
  // arguments, Call::run() them, and wrap the results. To decline, return without answering.
  virtual void handle(Call& call) = 0;

  // Another wrapper like this one around `inner`, for the copies that autograd makes.
  virtual std::unique_ptr<Wrapper> rewrap(std::vector<at::Tensor> inner) const = 0;

  // By default these four return the values of the first inner tensor.
  virtual c10::IntArrayRef sizes() const;
  virtual c10::IntArrayRef strides() const;
  virtual c10::Device device() const;
  virtual c10::Layout layout() const;
  // By default these three are computed from the sizes and strides.
  virtual int64_t dim() const;
  virtual int64_t numel() const;
  virtual bool is_contiguous(c10::MemoryFormat format) const;

  // The forms that may be symbolic, from which the tensor also takes its plain sizes and strides.
  // By default these two are the first inner tensor's if it is symbolic, else sizes() and
  // strides().
  virtual c10::SymIntArrayRef sym_sizes() const;
  virtual c10::SymIntArrayRef sym_strides() const;
  // By default these two are numel() and is_contiguous(), unless a size or stride is symbolic.
  virtual c10::SymInt sym_numel() const;
  virtual c10::SymBool sym_is_contiguous(c10::MemoryFormat format) const;

 private:
  std::vector<at::Tensor> inner_;
};

TORCHTAP_API at::Tensor wrap(std::unique_ptr<Wrapper> wrapper);

template <typename Derived, typename... Arguments>
at::Tensor wrap(Arguments&&... arguments) {
  return wrap(std::make_unique<Derived>(std::forward<Arguments>(arguments)...));
}

// Null unless `tensor` is a wrapper tensor.
TORCHTAP_API Wrapper* wrapper_of(const at::Tensor& tensor);

template <typename Derived>
Derived* wrapper_of(const at::Tensor& tensor) {
  return dynamic_cast<Derived*>(wrapper_of(tensor));
}

}  // namespace torchtap
