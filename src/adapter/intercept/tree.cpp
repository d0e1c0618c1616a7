#include "torchtap/tree.h"

#include <ATen/core/jit_type.h>

#include <algorithm>

namespace torchtap {

namespace {

// A list can contain itself, so recursion needs a limit.
constexpr size_t kMaxTreeDepth = 1000;

void check_depth(size_t depth) {
  TORCH_CHECK_VALUE(depth < kMaxTreeDepth, "flatten: the value is nested over ", kMaxTreeDepth,
                    " deep; check that it does not contain itself");
}

// `declared` if all `values` fit it, else the first value's type if they fit that, else Any.
c10::TypePtr element_type(const c10::TypePtr& declared, const std::vector<c10::IValue>& values) {
  const auto all_fit = [&](const c10::TypePtr& type) {
    return std::ranges::all_of(values, [&](const c10::IValue& value) {
      return (value.isTensor() ? c10::TensorType::get() : value.type())->isSubtypeOf(*type);
    });
  };
  if (all_fit(declared)) return declared;
  const c10::TypePtr first = c10::unshapedType(values.front().type());
  return all_fit(first) ? first : c10::AnyType::get();
}

void collect_tensors(const c10::IValue& tree, std::vector<at::Tensor>& tensors, size_t depth) {
  check_depth(depth);
  if (tree.isTensor()) {
    if (tree.toTensor().defined()) tensors.push_back(tree.toTensor());
  } else if (tree.isList()) {
    for (const c10::IValue& item : tree.toListRef()) collect_tensors(item, tensors, depth + 1);
  } else if (tree.isTuple()) {
    for (const auto& item : tree.toTupleRef().elements()) collect_tensors(item, tensors, depth + 1);
  } else if (tree.isGenericDict()) {
    for (const auto& item : tree.toGenericDict()) collect_tensors(item.value(), tensors, depth + 1);
  }
}

}  // namespace

TreeSpec::TreeSpec(const c10::IValue& tree, std::vector<c10::IValue>& leaves) {
  add(tree, leaves, 0);
}

void TreeSpec::add(const c10::IValue& tree, std::vector<c10::IValue>& leaves, size_t depth) {
  check_depth(depth);
  const size_t position = nodes_.size();
  nodes_.emplace_back();
  const auto add_child = [&](const c10::IValue& child) {
    ++nodes_[position].children;
    add(child, leaves, depth + 1);
  };
  if (tree.isList()) {
    std::ranges::for_each(tree.toListRef(), add_child);
  } else if (tree.isTuple()) {
    for (const c10::IValue& child : tree.toTupleRef().elements()) add_child(child);
  } else if (tree.isGenericDict()) {
    for (const auto& item : tree.toGenericDict()) {
      nodes_[position].keys.push_back(item.key());
      add_child(item.value());
    }
  } else {
    leaves.push_back(tree);
    ++leaf_count_;
    return;
  }
  nodes_[position].type = tree.type();
}

c10::IValue TreeSpec::unflatten(std::span<const c10::IValue> leaves) const {
  TORCH_CHECK_VALUE(leaves.size() == leaf_count_, "unflatten: the tree has ", leaf_count_,
                    " leaves, but ", leaves.size(), " were given");
  const Node* node = nodes_.data();
  const c10::IValue* leaf = leaves.data();
  return build(node, leaf);
}

c10::IValue TreeSpec::build(const Node*& node, const c10::IValue*& leaf) const {
  const Node& here = *node++;
  if (here.type == nullptr) return *leaf++;
  std::vector<c10::IValue> children;
  children.reserve(here.children);
  while (children.size() < here.children) children.push_back(build(node, leaf));

  if (const auto tuple = here.type->cast<c10::TupleType>()) {
    if (tuple->schema() == nullptr) return c10::ivalue::Tuple::create(std::move(children));
    return c10::ivalue::Tuple::createNamed(std::move(children), tuple);
  }
  if (const auto type = here.type->cast<c10::DictType>()) {
    c10::impl::GenericDict dict(type->getKeyType(), element_type(type->getValueType(), children));
    for (size_t position = 0; position < children.size(); ++position)
      dict.insert(here.keys[position], children[position]);
    return dict;
  }
  c10::impl::GenericList list(element_type(here.type->containedType(0), children));
  for (c10::IValue& child : children) list.push_back(std::move(child));
  return list;
}

std::pair<std::vector<c10::IValue>, TreeSpec> flatten(const c10::IValue& tree) {
  std::vector<c10::IValue> leaves;
  TreeSpec spec(tree, leaves);
  return {std::move(leaves), std::move(spec)};
}

c10::IValue map_leaves(const c10::IValue& tree,
                       const std::function<c10::IValue(const c10::IValue&)>& function) {
  auto [leaves, spec] = flatten(tree);
  for (c10::IValue& leaf : leaves) leaf = function(leaf);
  return spec.unflatten(leaves);
}

std::vector<c10::IValue> map_tensors(std::span<const c10::IValue> trees,
                                     const std::function<at::Tensor(const at::Tensor&)>& function) {
  const auto map_leaf = [&](const c10::IValue& leaf) {
    return leaf.isTensor() && leaf.toTensor().defined() ? function(leaf.toTensor()) : leaf;
  };
  std::vector<c10::IValue> mapped;
  mapped.reserve(trees.size());
  for (const c10::IValue& tree : trees) {
    const bool is_node =
        (tree.isList() && !tree.isIntList()) || tree.isTuple() || tree.isGenericDict();
    mapped.push_back(is_node ? map_leaves(tree, map_leaf) : map_leaf(tree));
  }
  return mapped;
}

std::vector<at::Tensor> tensors_in(std::span<const c10::IValue> trees) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& tree : trees) collect_tensors(tree, tensors, 0);
  return tensors;
}

}  // namespace torchtap
