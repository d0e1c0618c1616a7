#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/model/cost.h"
#include "core/reader/call.h"

namespace torchtap::model {

// In an event, the number of a tensor that no listed call has used yet.
inline constexpr uint64_t kUnnumbered = UINT64_MAX;

// A call with the numbers that it has in a listing.
struct Entry {
  const Call* call = nullptr;
  uint64_t index = 0;
  // The numbers of its tensors: `$0`, `$1` and so on.
  std::vector<uint64_t> inputs;
  std::vector<uint64_t> outputs;
  // The call that built the autograd node in which it runs, and its index if it is listed.
  std::optional<uint64_t> forward_id;
  std::optional<uint64_t> forward_index;
  Cost cost;  // If the listing measures them.
};

// A copy of an entry and its call, which stays valid when the listing moves on.
struct KeptEntry {
  explicit KeptEntry(const Entry& from) : call(*from.call), entry(from) { entry.call = &call; }
  KeptEntry(const KeptEntry&) = delete;
  KeptEntry& operator=(const KeptEntry&) = delete;

  Call call;
  Entry entry;
};

// Counts the calls of a listing, and numbers their tensors from 0 in order of first appearance,
// arguments before results. A number stands for one tensor of one process.
class Numbering {
 public:
  // The entry is valid until the next call.
  Entry& enter(const Call& call);

  // For a call of another level. It gets the index of the next entry, and uses up no number.
  Entry& peek(const Call& call);

 private:
  // Ids are consecutive, so they are kept in pages. A page is small because a crafted file could
  // start a new one with each tensor.
  static constexpr size_t kPageIds = 32;
  using Page = std::array<uint64_t, kPageIds>;  // Each number plus one, or 0.
  using Pages = std::unordered_map<uint64_t, Page>;

  void number(const std::vector<TensorRef>& tensors, std::vector<uint64_t>& numbers);

  std::unordered_map<uint64_t, Pages> processes_;
  // The last call's process, and a cache of its pages.
  uint64_t process_ = 0;
  Pages* pages_ = nullptr;
  std::array<std::pair<uint64_t, Page*>, 16> recent_pages_{};
  uint64_t calls_ = 0;
  uint64_t tensors_ = 0;
  Entry entry_;
};

}  // namespace torchtap::model
