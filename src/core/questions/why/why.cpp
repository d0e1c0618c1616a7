#include "core/questions/why/why.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "core/reader/call_tensors.h"

namespace torchtap::questions {
namespace {

constexpr size_t kMostNodes = 500;

struct Wanted {
  size_t node;
  uint64_t before;
  bool seen = false;
  // The call that showed the tensor last, and where.
  KeptEntry shown;
  bool shown_as_result = false;
  size_t shown_at = 0;

  CallTensor tensor() const {
    return (shown_as_result ? output_tensors(shown.call) : input_tensors(shown.call))[shown_at];
  }
};

bool writes_values(const Call& call) {
  return !call.op().has(kOperatorKeepsValues) || call.op().has(kOperatorCollective);
}

class Walk {
 public:
  Walk(const std::string& path, Progress& progress) : path_(path), progress_(progress) {}

  WhyTree run(uint64_t tensor, uint64_t before, size_t depth) {
    add_node(tensor, before, nullptr, 0);
    // The first pass only learns the tensor's storage, so that the second notices writes to it.
    const auto passes = static_cast<double>(depth + 1);
    progress_.begin_pass(0, 1 / passes);
    locate(wanted_.front());
    for (size_t level = 1; level <= depth && !wanted_.empty(); ++level) {
      progress_.begin_pass(static_cast<double>(level) / passes,
                           static_cast<double>(level + 1) / passes);
      std::vector<Wanted> wanted = std::exchange(wanted_, {});
      search(wanted);
      for (const Wanted& one : wanted) expand(one);
    }
    return std::move(tree_);
  }

 private:
  size_t add_node(uint64_t tensor, uint64_t before, const KeptEntry* user, size_t place) {
    tree_.nodes.emplace_back().tensor = tensor;
    const size_t node = tree_.nodes.size() - 1;
    if (node < kMostNodes) {
      wanted_.push_back({node, before, false, user != nullptr ? *user : KeptEntry(), false, place});
    }
    return node;
  }

  void locate(Wanted& wanted) {
    const uint64_t number = tree_.nodes[wanted.node].tensor;
    Listing listing(path_, {});
    bool found = false;
    listing.visit(progress_, [&](const Entry& entry) {
      for (const auto* numbers : {&entry.inputs, &entry.outputs}) {
        const auto place = std::ranges::find(*numbers, number);
        if (place == numbers->end()) continue;
        wanted.shown = KeptEntry(entry);
        wanted.shown_as_result = numbers == &entry.outputs;
        wanted.shown_at = static_cast<size_t>(place - numbers->begin());
        found = true;
      }
      return !found;
    });
    if (!found || wanted.shown.entry.index > wanted.before) {
      throw TraceError("the trace has no tensor $" + std::to_string(number) +
                       (found ? " by that index" : "") + "; `torchtap show` lists the tensors");
    }
  }

  void search(std::vector<Wanted>& wanted) {
    std::multimap<uint64_t, Wanted*> by_number;
    std::multimap<uint64_t, Wanted*> by_storage;
    uint64_t last = 0;
    for (Wanted& one : wanted) {
      by_number.emplace(tree_.nodes[one.node].tensor, &one);
      by_storage.emplace(mix(one.shown.call.process_key(), one.tensor().ref->storage), &one);
      last = std::max(last, one.before);
    }
    const auto each = [](auto& map, uint64_t key, const auto& action) {
      for (auto [at, end] = map.equal_range(key); at != end; ++at) action(*at->second);
    };

    Listing listing(path_, {});
    listing.visit(progress_, [&](const Entry& entry) {
      const Call& call = *entry.call;
      const auto answer = [&](Wanted& one, WhyNode::Kind kind) {
        one.seen = true;
        tree_.nodes[one.node].kind = kind;
        tree_.nodes[one.node].call.emplace(entry);
      };
      for (size_t place = 0; place < entry.inputs.size(); ++place) {
        each(by_number, entry.inputs[place], [&](Wanted& one) {
          if (!one.seen) answer(one, WhyNode::Kind::kOutside);
        });
        if (!writes_values(call)) continue;
        each(by_storage, mix(call.process_key(), call.inputs[place].storage), [&](Wanted& one) {
          if (entry.index >= one.before || !one.seen) return;
          const CallTensor written = input_tensors(call)[place];
          if ((written.mutated() || call.op().has(kOperatorCollective)) &&
              may_share_elements(written, one.tensor())) {
            answer(one, WhyNode::Kind::kWritten);
          }
        });
      }
      for (size_t place = 0; place < entry.outputs.size(); ++place) {
        each(by_number, entry.outputs[place], [&](Wanted& one) {
          if (one.seen) return;
          const bool view = std::ranges::count(call.inputs, call.outputs[place].storage,
                                               &TensorRef::storage) != 0;
          answer(one, view ? WhyNode::Kind::kView : WhyNode::Kind::kProduced);
        });
      }
      return entry.index < last;
    });
    if (tree_.warnings.empty()) tree_.warnings = listing.reader().warnings();
  }

  void expand(const Wanted& wanted) {
    WhyNode& found = tree_.nodes[wanted.node];
    if (!found.call || found.kind == WhyNode::Kind::kOutside) return;
    const KeptEntry call = *found.call;
    const uint64_t tensor = found.tensor;
    const bool written = found.kind == WhyNode::Kind::kWritten;
    if (!explained_.insert(call.entry.index).second) {
      found.kind = WhyNode::Kind::kRepeated;
      return;
    }

    std::vector<size_t> inputs;
    std::set<uint64_t> numbers;
    for (size_t place = 0; place < call.entry.inputs.size(); ++place) {
      const uint64_t number = call.entry.inputs[place];
      if (numbers.insert(number).second) {
        inputs.push_back(add_node(number, call.entry.index, &call, place));
      }
    }
    // A write through another view leaves the rest of the tensor as it was.
    if (written && !numbers.contains(tensor)) {
      inputs.push_back(add_node(tensor, call.entry.index, &wanted.shown, wanted.shown_at));
      if (inputs.back() < kMostNodes) wanted_.back().shown_as_result = wanted.shown_as_result;
    }
    tree_.nodes[wanted.node].inputs = std::move(inputs);
  }

  const std::string& path_;
  Progress& progress_;
  WhyTree tree_;
  std::vector<Wanted> wanted_;  // For the next pass.
  std::set<uint64_t> explained_;
};

}  // namespace

WhyTree explain_tensor(const std::string& path, uint64_t tensor, uint64_t before, size_t depth,
                       Progress& progress) {
  return Walk(path, progress).run(tensor, before, depth);
}

}  // namespace torchtap::questions
