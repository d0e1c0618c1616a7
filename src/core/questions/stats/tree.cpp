#include "core/questions/stats/tree.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/text/strings.h"
#include "core/model/module_path.h"
#include "core/output/source_text.h"

namespace torchtap::questions {
namespace {

// Deeper modules count under their ancestor at this depth.
constexpr size_t kMaxTreeDepth = 64;

class RowTree {
 public:
  static constexpr size_t kTop = 0;

  // Adds `totals` to the child of `parent` that has `key`, and returns that child.
  size_t add(size_t parent, const GroupKey& key, std::string_view label, const StatsRow& totals) {
    const auto [place, added] = nodes_[parent].children.try_emplace(key, nodes_.size());
    const size_t child = place->second;
    if (added) nodes_.push_back({{key, std::string(label)}});
    nodes_[child].row.depth = parent == kTop ? 0 : nodes_[parent].row.depth + 1;
    nodes_[child].row.add(totals);
    return child;
  }

  StatsRow& row(size_t node) { return nodes_[node].row; }

  std::vector<StatsRow> take_rows() {
    std::vector<StatsRow> rows;
    for (std::vector<size_t> waiting{kTop}; !waiting.empty();) {
      const size_t node = waiting.back();
      waiting.pop_back();
      const auto siblings = std::ssize(waiting);
      for (const auto& [key, child] : nodes_[node].children) waiting.push_back(child);
      std::ranges::stable_sort(waiting.begin() + siblings, waiting.end(), {},
                               [this](size_t child) { return row(child).self_ns; });
      if (node != kTop) rows.push_back(std::move(row(node)));
    }
    return rows;
  }

 private:
  struct Node {
    StatsRow row;
    std::map<GroupKey, size_t> children;
  };

  std::deque<Node> nodes_ = std::deque<Node>(1);
};

}  // namespace

std::vector<StatsRow> module_tree(const std::vector<StatsRow>& modules) {
  RowTree tree;
  for (const StatsRow& module : modules) {
    if (!module.key.name) {
      tree.add(RowTree::kTop, {}, "", module);
      continue;
    }
    GroupKey key{.name = "", .root_class = module.key.root_class};
    size_t node = tree.add(RowTree::kTop, key, key.root_class.value_or(""), module);
    // The parts are views into the recorded path, whose start is thus the path of each ancestor.
    const std::string_view path = *module.key.name;
    Views parts = split(path, '.');
    std::erase_if(parts, [](std::string_view part) { return shown_path(part).empty(); });
    const bool too_deep = parts.size() > kMaxTreeDepth;
    if (too_deep) parts.resize(kMaxTreeDepth);
    for (const std::string_view part : parts) {
      const std::string_view recorded(path.begin(), part.end());
      key.name = shown_path(recorded);
      node = tree.add(node, key, part, module);
      tree.row(node).key.name = recorded;
    }
    if (!too_deep) tree.row(node).key.module_class = module.key.module_class;
  }
  std::vector<StatsRow> rows = tree.take_rows();
  for (StatsRow& row : rows) {
    if (row.key.module_class && row.key.module_class != row.label) {
      row.label += " (" + *row.key.module_class + ")";
    }
  }
  return rows;
}

std::vector<StatsRow> line_tree(const std::vector<StatsRow>& lines) {
  RowTree tree;
  for (const StatsRow& line : lines) {
    const UserLine& user = line.key.user;
    if (!user.file || user.file == line.key.name) {
      tree.add(RowTree::kTop, line.key, line.label, line);
      continue;
    }
    Origin origin;
    origin.file = origin.user.file = *user.file;
    origin.line = origin.user.line = user.line;
    const GroupKey key{.name = user.file, .line = user.line, .user = user};
    const std::string start = source_text(origin);
    // The label starts with the user's line, which the parent shows.
    const std::string_view rest =
        std::string_view(line.label)
            .substr(line.label.starts_with(start + ' ') ? start.size() + 1 : 0);
    tree.add(tree.add(RowTree::kTop, key, start, line), line.key, rest, line);
  }
  return tree.take_rows();
}

}  // namespace torchtap::questions
