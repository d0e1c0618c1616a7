#include "core/output/export/groups.h"

#include "core/model/module_path.h"

namespace torchtap::output {
namespace {

// Deeper modules share the last group.
constexpr size_t kMaxGroups = 64;

}  // namespace

std::string process_title(const ProcessInfo& process) {
  const std::string rank = process.rank < 0 ? "" : "rank " + std::to_string(process.rank) + ", ";
  return rank + "pid " + std::to_string(process.pid);
}

uint64_t non_finite_results(const Call& call) {
  uint64_t count = 0;
  for (const TensorValues& values : call.values) {
    if (values.access != Access::kRead && values.checked()) count += values.non_finite();
  }
  return count;
}

std::vector<Group> groups_around(const Call& call) {
  std::vector<Group> groups{{Group::Kind::kStep, "step " + std::to_string(call.context.step)},
                            {Group::Kind::kPhase, std::string(phase_name(call.phase()))}};
  if (const Origin& origin = call.origin(); origin.module) {
    const auto add = [&](std::string_view name) {
      groups.push_back({Group::Kind::kModule, std::string(name)});
    };
    const std::string shown = shown_path(*origin.module);
    const std::string_view path = shown;
    add(origin.root_class.value_or("model"));
    for (size_t dot = path.find('.'); dot != std::string_view::npos && groups.size() < kMaxGroups;
         dot = path.find('.', dot + 1)) {
      add(path.substr(0, dot));
    }
    if (!path.empty()) add(path);
  }
  if (const OptionalText& node = call.context.node_name) {
    groups.push_back({Group::Kind::kNode, std::string(*node), call.context.node});
  }
  return groups;
}

}  // namespace torchtap::output
