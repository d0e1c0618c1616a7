#include "adapter/record/saved_tensors.h"

#include <torch/csrc/autograd/functions/tensor.h>

#include <algorithm>

namespace torchtap::adapter {
namespace {

using torch::autograd::Node;

// An in-place call on a view puts its node inside a CopySlices node of the view's base.
const Node* node_behind_view(const SeenTensor& result) {
  if (!result.tensor->is_view()) return nullptr;
  const auto* slices = dynamic_cast<const torch::autograd::CopySlices*>(
      grad_fn_of(*result.tensor->_base().unsafeGetTensorImpl()));
  return slices != nullptr ? slices->fn.get() : nullptr;
}

// The index of the first item that passes `test`, starting at `start` and wrapping around. Lists
// are saved in order, so starting after the last match keeps a wide call linear.
template <typename Item, typename Test>
std::optional<size_t> search_from(std::span<const Item> items, size_t start, const Test& test) {
  for (size_t count = 0; count < items.size(); ++count, ++start) {
    if (start >= items.size()) start = 0;
    if (test(items[start])) return start;
  }
  return std::nullopt;
}

}  // namespace

[[gnu::noinline]] std::optional<std::span<const SavedTensor>> SavedTensorFinder::find(
    uint64_t first_node, uint64_t nodes, std::span<const KnownTensor> arguments,
    std::span<const SeenTensor> results) {
  saved_.clear();
  const auto is_new = [&](const Node* node) {
    return node != nullptr && node_key(node->thread_id(), node->sequence_nr()) - first_node < nodes;
  };
  const Node* node = nullptr;
  for (const SeenTensor& result : results) {
    node = nodes > 1 ? node_behind_view(result) : nullptr;
    if (!is_new(node)) node = grad_fn_of(*result.impl());
    if (is_new(node)) break;
  }
  if (!is_new(node)) return saved_;

  NodeClass& known = classes_[&typeid(*node)];
  if (known.search == SlotSearch::kPartial) [[unlikely]] {
    known.search = Program::instance->find_saved_slots(node, node->name(), known.slots);
  }
  if (known.search == SlotSearch::kFailed) return std::nullopt;
  for (const auto [offset, list] : known.slots) {
    const void* member = reinterpret_cast<const std::byte*>(node) + offset;
    if (!list) {
      add(*static_cast<const SavedVariable*>(member), arguments, results);
      continue;
    }
    for (const SavedVariable& item : *static_cast<const std::vector<SavedVariable>*>(member)) {
      add(item, arguments, results);
    }
  }
  std::ranges::sort(saved_);
  saved_.erase(std::ranges::unique(saved_).begin(), saved_.end());
  return saved_;
}

// An argument is saved as it is. A result is saved as an alias, to avoid a cycle of references.
void SavedTensorFinder::add(const SavedVariable& variable, std::span<const KnownTensor> arguments,
                            std::span<const SeenTensor> results) {
  const at::Tensor& tensor = data_of(variable);
  if (!tensor.defined()) return;
  const c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  const size_t start = saved_.empty() ? 0 : saved_.back() / 2 + 1;
  if (const auto argument = search_from(
          arguments, start, [impl](const KnownTensor& known) { return known.impl == impl; })) {
    return saved_.push_back(saved_tensor(*argument, false));
  }
  const c10::StorageImpl* storage = impl->unsafe_storage().unsafeGetStorageImpl();
  if (const auto result = search_from(results, start, [&](const SeenTensor& seen) {
        return seen.impl() == impl || (storage != nullptr && seen.storage == storage);
      })) {
    saved_.push_back(saved_tensor(*result, true));
  }
}

}  // namespace torchtap::adapter
