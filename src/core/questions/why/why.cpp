#include "core/questions/why/why.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "core/model/kernels.h"
#include "core/model/listing.h"
#include "core/output/json.h"
#include "core/questions/answer.h"

namespace torchtap::questions {
namespace {

constexpr size_t kMaxFollowedNodes = 500;
// Many nodes can have one producer, such as a `_foreach_` call on thousands of tensors. Once the
// repeats of calls have held this many tensors in all, further repeats are abridged.
constexpr size_t kMaxRepeatedTensors = 10'000;

void name_node(WhyNode& node, const NamedEntry& user, const TensorName* own) {
  if (node.name && !node.is_view) return;
  if (own != nullptr) {
    node.name = *own;
    node.is_view = false;
  } else if (const auto view = user.views.find(node.tensor); view != user.views.end()) {
    node.name = *view->second;
    node.is_view = true;
  }
}

// A breadth-first walk. Its nodes are added in the order of their queries.
class Walk {
 public:
  Walk(const std::string& path, Progress& progress) : path_(path), progress_(progress) {}

  WhyTree run(uint64_t tensor, uint64_t before, size_t depth) {
    const auto passes = static_cast<double>(depth + 1);
    progress_.begin_pass(0, 1 / passes);
    add_node(query_for_root(tensor, before));
    size_t node = 0;
    for (size_t level = 1; level <= depth && !queries_.empty(); ++level) {
      progress_.begin_pass(static_cast<double>(level) / passes,
                           static_cast<double>(level + 1) / passes);
      std::vector<ProducerQuery> queries = std::exchange(queries_, {});
      auto warnings = find_producers(path_, queries, progress_);
      if (level == 1) tree_.warnings = std::move(warnings);
      for (const ProducerQuery& query : queries) expand(node++, query);
    }
    return std::move(tree_);
  }

 private:
  size_t add_node(ProducerQuery query) {
    tree_.nodes.push_back({query.tensor});
    if (tree_.nodes.size() <= kMaxFollowedNodes) queries_.push_back(std::move(query));
    return tree_.nodes.size() - 1;
  }

  // Reads up to the tensor's first appearance, to learn which memory it covers.
  ProducerQuery query_for_root(uint64_t tensor, uint64_t before) {
    ProducerQuery query{tensor, {}, before};
    std::optional<uint64_t> first_index;
    Listing listing(path_, {});
    tree_.windows = listing.reader().windows();
    listing.visit(progress_, [&](const Entry& entry) {
      const bool is_input = std::ranges::count(entry.inputs, tensor) != 0;
      const auto& numbers = is_input ? entry.inputs : entry.outputs;
      const auto index = static_cast<size_t>(std::ranges::find(numbers, tensor) - numbers.begin());
      if (index == numbers.size()) return true;
      const Call& call = *entry.call;
      query.memory = (is_input ? input_tensors(call) : output_tensors(call))[index].memory(call);
      // The call that returns the tensor sees it only as its own result.
      if (!is_input && entry.index == before) ++query.before;
      first_index = entry.index;
      return false;
    });
    if (!first_index || *first_index > before) {
      throw TraceError("the trace has no tensor $" + std::to_string(tensor) +
                       (first_index ? " by that index" : "") +
                       "; `torchtap show` lists the tensors");
    }
    return query;
  }

  void expand(size_t node, const ProducerQuery& query) {
    const Effect& effect = query.effect;
    tree_.nodes[node].call = query.call;
    tree_.nodes[node].kind = effect.kind;
    if (!query.call) return;
    const Entry& entry = query.call->entry;
    const Call& call = *entry.call;
    const bool written = effect.kind == Production::kWritten;
    if (effect.tensor == query.tensor) {
      const bool is_input = written || effect.kind == Production::kOutside;
      name_node(tree_.nodes[node], *query.call,
                is_input ? call.input_name(effect.index) : call.output_name(effect.index));
    }
    if (effect.kind == Production::kOutside) return;
    const std::vector<CallTensor> inputs = input_tensors(call);
    const CallTensor result = written ? inputs[effect.index] : output_tensors(call)[effect.index];
    const std::vector<bool> sources =
        written ? KernelParts(call).sources_of(effect.index) : std::vector<bool>();
    const int64_t item = !sources.empty()                ? static_cast<int64_t>(effect.index)
                         : is(call, Trait::kPerListItem) ? result.position
                                                         : -1;
    if (!explained_.emplace(entry.index, item).second) {
      tree_.nodes[node].repeated = true;
      return;
    }

    std::vector<size_t> children;
    std::set<uint64_t> tensors;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const bool is_source = !sources.empty() ? sources[index]
                                              : feeds(call, inputs[index], result) &&
                                                    !is_reused_buffer(call, inputs[index]);
      if (is_source && tensors.insert(entry.inputs[index]).second) {
        children.push_back(
            add_node({entry.inputs[index], inputs[index].memory(call), entry.index}));
        name_node(tree_.nodes.back(), *query.call, call.input_name(index));
      }
    }
    // A write through another view leaves the rest of the tensor as it was.
    const bool replaces = written && is_reused_buffer(call, result) &&
                          effect.written.region.covers(query.memory.region);
    if (written && !replaces && !tensors.contains(query.tensor)) {
      children.push_back(add_node({query.tensor, query.memory, entry.index}));
    }
    tree_.nodes[node].inputs = std::move(children);
  }

  const std::string& path_;
  Progress& progress_;
  WhyTree tree_;
  std::vector<ProducerQuery> queries_;                // For the next pass.
  std::set<std::pair<uint64_t, int64_t>> explained_;  // Calls, each with an item of its lists.
};

class WhyWriter {
 public:
  WhyWriter(JsonWriter& json, const WhyTree& tree) : json_(json), tree_(tree) {}

  void write(const WhyNode& node) {
    json_.key("tensor").integer(node.tensor);
    json_.key("kind").string(
        node.repeated ? "repeated"
                      : name_among(node.call ? node.kind : Production::kForgotten,
                                   {"produced", "written", "outside", "deeper", "view"}));
    write_name(node);
    const bool abridged = node.call && must_abridge(node.call->entry);
    json_.key("call");
    node.call ? write_call(json_, node.call->entry, abridged) : json_.null();
    json_.key("abridged").boolean(abridged);
    json_.key("inputs").objects(node.inputs,
                                [&](const size_t input) { write(tree_.nodes[input]); });
  }

 private:
  void write_name(const WhyNode& node) {
    const TensorName* name = node.name ? &*node.name : nullptr;
    const OptionalText text = name != nullptr ? OptionalText(name->name) : std::nullopt;
    json_.key("name").string_if(node.is_view ? std::nullopt : text);
    json_.key("view_of").string_if(node.is_view ? text : std::nullopt);
    json_.key("model").integer_if(name != nullptr, name != nullptr ? name->model : 0);
    json_.key("shard").boolean(name != nullptr && name->shard);
  }

  bool must_abridge(const Entry& entry) {
    if (written_.insert(entry.index).second) return false;
    const size_t tensors = entry.inputs.size() + entry.outputs.size();
    if (repeated_tensors_ + tensors > kMaxRepeatedTensors) return true;
    repeated_tensors_ += tensors;
    return false;
  }

  JsonWriter& json_;
  const WhyTree& tree_;
  std::set<uint64_t> written_;
  size_t repeated_tensors_ = 0;
};

}  // namespace

WhyTree explain_tensor(const std::string& path, uint64_t tensor, uint64_t before, size_t depth,
                       Progress& progress) {
  return Walk(path, progress).run(tensor, before, depth);
}

WhyTree explain_tensor(const std::string& path, const NameQuery& query, size_t depth,
                       Progress& progress) {
  progress.begin_pass(0, 0);
  FoundTensor found = find_tensor(path, query, progress);
  WhyTree tree = explain_tensor(path, found.number, query.at, depth, progress);
  tree.nodes.front().name = std::move(found.name);
  tree.nodes.front().is_view = false;
  return tree;
}

std::string why_answer(const WhyTree& tree) {
  return make_answer(tree.warnings, [&](JsonWriter& json) {
    WhyWriter(json, tree).write(tree.nodes.front());
    write_windows(json, tree.windows);
  });
}

}  // namespace torchtap::questions
