// Tells the Infs that a program means to have, as in an attention mask, from accidental ones.
//
// An Inf is deliberate if the program gave it as a number, or in a tensor of nothing but zeros and
// Infs. It stays so through the calls that pass it on, unless one adds an overflow or makes a loss
// of it. These are the rules of `nan`, which also follows where the accidental ones come from.
#pragma once

#include <vector>

#include "core/model/storage_versions.h"

namespace torchtap::output {

class Infinities {
 public:
  // Takes each call of level `op`, whatever the filters.
  void add(const Call& call);

  // Whether all Infs of one of the last call's summaries are deliberate. False if it has none.
  bool masked(const TensorValues& values) const {
    return std::ranges::binary_search(masked_, &values);
  }

 private:
  bool is_mask(const Memory& memory, const TensorValues& values);

  StorageVersions<bool> deliberate_{size_t{1} << 16};  // Of the memory that holds Infs.
  std::vector<const TensorValues*> masked_;            // In ascending order.
};

}  // namespace torchtap::output
