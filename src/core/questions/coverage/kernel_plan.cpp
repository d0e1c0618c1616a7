// Choosing kernels is a hitting set problem: one for `native_layer_norm` makes both of the
// operators that it calls unnecessary, unless something else calls them too. Most needs leave no
// choice, so branch and bound solves it at once. Then each kernel that a decomposition into the
// others can replace is marked, and the steps are ordered greedily.
#include "core/questions/coverage/kernel_plan.h"

#include <algorithm>
#include <set>
#include <utility>

namespace torchtap::questions::coverage {
namespace {

using KernelSet = std::set<std::string>;

// After this many branches the search keeps the smallest set so far.
constexpr size_t kMaxBranches = 20'000;

bool is_met(const Need& need, const KernelSet& kernels) {
  return std::ranges::any_of(need, [&](const std::string& name) { return kernels.contains(name); });
}

struct KernelSearch {
  std::vector<Need> needs;  // Those with the fewest choices first.
  KernelSet chosen;
  KernelSet best;
  size_t branches = 0;

  void search() {
    // Needs that share no operator take a kernel each.
    const Need* first = nullptr;
    KernelSet taken;
    size_t at_least = chosen.size();
    for (const Need& need : needs) {
      if (is_met(need, chosen) || is_met(need, taken)) continue;
      if (first == nullptr) first = &need;
      taken.insert(need.begin(), need.end());
      ++at_least;
    }
    if (!best.empty() && (at_least >= best.size() || ++branches > kMaxBranches)) return;
    if (first == nullptr) best = chosen;
    for (const std::string& name : first != nullptr ? *first : Need()) {
      chosen.insert(name);
      search();
      chosen.erase(name);
    }
  }
};

bool can_be_done(const std::string& name, const KernelSet& done, const Decompositions& decomposed) {
  const auto parts = decomposed.find(name);
  return parts == decomposed.end() ||
         std::ranges::all_of(parts->second, [&](const auto& part) { return done.contains(part); });
}

// The decompositions that lead, without a cycle, to the rest of `kernels`.
Decompositions choose_decompositions(const KernelSet& kernels, const Decompositions& all) {
  Decompositions chosen;
  for (const auto& [name, parts] : all) {
    if (!kernels.contains(name)) continue;
    chosen.emplace(name, parts);
    KernelSet done;
    for (size_t before = SIZE_MAX; before != done.size();) {
      before = done.size();
      for (const std::string& kernel : kernels) {
        if (can_be_done(kernel, done, chosen)) done.insert(kernel);
      }
    }
    if (done != kernels) chosen.erase(name);
  }
  return chosen;
}

// The calls that a kernel would unblock. Then, to choose among kernels that unblock none by
// themselves, its share of the calls that wait for other kernels too.
using Gain = std::pair<uint64_t, double>;

std::map<std::string_view, Gain> gains_after(const KernelSet& done, const BlockedCalls& blocked) {
  std::map<std::string_view, Gain> gains;
  for (const auto& [needs, calls] : blocked) {
    size_t open = 0;
    std::map<std::string_view, size_t> met;
    for (const Need& need : needs) {
      if (is_met(need, done)) continue;
      ++open;
      for (const std::string& name : need) ++met[name];
    }
    for (const auto& [name, count] : met) {
      gains[name].first += count == open ? calls : 0;
      gains[name].second += static_cast<double>(calls * count) / static_cast<double>(open);
    }
  }
  return gains;
}

}  // namespace

std::vector<PlanStep> plan_kernels(const BlockedCalls& blocked,
                                   const Decompositions& decompositions) {
  std::set<Need> distinct;
  for (const auto& entry : blocked) distinct.insert(entry.first.begin(), entry.first.end());
  KernelSearch search{{distinct.begin(), distinct.end()}};
  std::ranges::stable_sort(search.needs, {}, &Need::size);
  for (const Need& need : distinct) {
    if (need.size() == 1) search.chosen.insert(need[0]);
  }
  search.search();
  const KernelSet& kernels = search.best;
  const Decompositions decomposed = choose_decompositions(kernels, decompositions);

  std::vector<PlanStep> steps;
  for (KernelSet done; done.size() < kernels.size(); done.insert(steps.back().name)) {
    const std::string* best = nullptr;
    auto gains = gains_after(done, blocked);
    for (const std::string& name : kernels) {
      if (done.contains(name) || !can_be_done(name, done, decomposed)) continue;
      if (best == nullptr || gains[name] > gains[*best]) best = &name;
    }
    if (best == nullptr) break;
    PlanStep& step =
        steps.emplace_back(PlanStep{*best, decomposed.contains(*best), gains[*best].first});
    for (const Need& need : distinct) {
      if (contains(need, step.name) && !kernels.contains(need[0])) step.replaces.push_back(need[0]);
    }
    sort_unique(step.replaces);
  }
  return steps;
}

}  // namespace torchtap::questions::coverage
