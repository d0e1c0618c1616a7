// The few elements of a large tensor that a call selects by index, as `buffer[rows] = x` does.
//
// On the host the indices become a list of *starts*, each the offset of a block of elements, and
// the blocks are copied by hand. ATen's kernels could start OpenMP threads that the call itself
// does not need, and that hangs a forked process. On a device ATen gathers the same elements in the
// same order, so both give the same summary.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "adapter/device/tensor_memory.h"
#include "adapter/record/operator_traits.h"

namespace torchtap::adapter {

// Whether a call that touches `touched` of the elements of `whole` is spared a scan of them all.
bool is_small_part(uint64_t touched, const TensorMemory& whole);

class TouchedPart {
 public:
  // The part of `whole`, the call's first argument. Null if it is no small part, or if the indices
  // cannot be read or are invalid.
  static std::shared_ptr<const TouchedPart> of(const OperatorTraits& op,
                                               std::span<const c10::IValue> arguments,
                                               const TensorMemory& whole, bool on_host);

  // Whether the call replaces the elements without reading them.
  bool overwritten() const { return overwritten_; }

  // On the host. `data` is the first element of the whole tensor, or of a copy of its memory.
  std::vector<uint8_t> copy_from(const uint8_t* data) const;
  void paste_into(uint8_t* data, std::span<const uint8_t> copy) const;

  // On a device. Undefined if the device cannot gather the elements now.
  at::Tensor gather(const TensorMemory& whole) const;

 private:
  struct Index {
    size_t dim;  // The first that it indexes: a mask indexes as many as it has.
    TensorMemory memory;
  };

  bool parse(std::span<const c10::IValue> arguments, size_t rank,
             std::vector<Index>& indices) const;
  bool lay_out(const TensorMemory& whole, const std::vector<Index>& indices);
  bool find_starts(const TensorMemory& whole, const std::vector<Index>& indices);
  template <typename Visit>
  void for_each_run(const Visit& visit) const;

  Indexing indexing_ = Indexing::kNone;
  bool overwritten_ = false;
  size_t item_bytes_ = 0;
  at::DimVector index_shape_;  // Of all indices, broadcast.
  at::DimVector dims_;         // The indexed dimensions, then those of a block.
  at::DimVector block_sizes_;
  at::DimVector block_strides_;
  std::vector<int64_t> starts_;      // On the host.
  std::vector<at::Tensor> indices_;  // On a device.
};

}  // namespace torchtap::adapter
