// Joins the norms that several processes have of one model.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include "base/saturating.h"
#include "core/questions/stats/norms.h"

namespace torchtap::questions {
namespace {

bool same_norm(const Norm& a, const Norm& b) {
  // The sums of equal tensors can round differently on different processors.
  constexpr double kRounding = 1e-12;
  return a.state == b.state &&
         (a.squares == b.squares || (std::isnan(a.squares) && std::isnan(b.squares)) ||
          std::abs(a.squares - b.squares) <= kRounding * std::min(a.squares, b.squares));
}

bool are_replicas(const ModelNorms& a, const ModelNorms& b) {
  const auto same_step = [](const StepNorms& left, const StepNorms& right) {
    return left.step == right.step && same_norm(left.weight, right.weight) &&
           same_norm(left.gradient, right.gradient) &&
           same_norm(left.raw_gradient, right.raw_gradient);
  };
  return std::ranges::equal(a.parameters, b.parameters, [&](const auto& left, const auto& right) {
    return left.name == right.name && left.shard.empty() && right.shard.empty() &&
           std::ranges::equal(left.whole, right.whole, same_step);
  });
}

// The norm of a tensor of `elements`, from those of its shards on all ranks. Under HSDP each shard
// is on several ranks, so the shards hold the tensor a whole number of times.
Norm norm_of_shards(std::vector<Norm> shards, uint64_t elements) {
  std::erase_if(shards, [](const Norm& shard) { return shard.absent(); });
  if (shards.empty()) return {};
  const Norm unknown{Norm::State::kUnknown};
  std::erase_if(shards, [](const Norm& shard) { return shard.known() && shard.elements == 0; });
  uint64_t held = 0;
  for (const Norm& shard : shards) held = saturating_sum(held, shard.elements);
  // A shard that is unknown counts no elements, so it is missed here unless it has none.
  if (elements == 0 || held == 0 || held % elements != 0) return unknown;
  std::erase_if(shards, [](const Norm& shard) { return !shard.known(); });
  const uint64_t copies = held / elements;
  if (shards.size() % copies != 0) return unknown;
  std::ranges::sort(shards, {},
                    [](const Norm& shard) { return std::bit_cast<uint64_t>(shard.squares); });
  Norm whole{Norm::State::kKnown, 0, elements};
  for (size_t index = 0; index < shards.size(); index += copies) {
    if (!same_norm(shards[index], shards[index + copies - 1])) return unknown;
    whole.squares += shards[index].squares;
  }
  return whole;
}

// The steps of one parameter, from its copies in the processes that hold it.
NormSeries join_series(const std::vector<const ParameterNorms*>& copies, uint64_t elements) {
  const bool sharded =
      std::ranges::any_of(copies, [](const auto* copy) { return !copy->shard.empty(); });
  struct Parts {
    std::vector<const StepNorms*> shards;
    std::vector<const StepNorms*> wholes;
  };
  std::map<uint64_t, Parts> steps;
  for (const ParameterNorms* copy : copies) {
    // A rank's part is not marked as a shard if it is all of the parameter.
    const NormSeries& own = sharded && copy->shard.empty() ? copy->whole : copy->shard;
    for (const StepNorms& step : own) steps[step.step].shards.push_back(&step);
    for (const StepNorms& step : copy->whole) steps[step.step].wholes.push_back(&step);
  }
  NormSeries series;
  for (const auto& [number, parts] : steps) {
    const auto join = [elements](const std::vector<const StepNorms*>& from,
                                 Norm StepNorms::* which) {
      std::vector<Norm> norms;
      norms.reserve(from.size());
      for (const StepNorms* step : from) norms.push_back(step->*which);
      return norm_of_shards(std::move(norms), elements);
    };
    // The gradient of a gathered parameter is one rank's own, from before the reduction.
    const auto& gradients = sharded ? parts.shards : parts.wholes;
    StepNorms step{number, join(parts.shards, &StepNorms::weight),
                   join(gradients, &StepNorms::gradient),
                   join(gradients, &StepNorms::raw_gradient)};
    if (!step.weight.known()) step.weight = join(parts.wholes, &StepNorms::weight);
    series.push_back(step);
  }
  return series;
}

// None if the shards do not add up, as when the stages of a pipeline use the same names.
std::optional<ModelNorms> join_shards(std::span<const ModelNorms> models) {
  ModelNorms joined{models[0].number, models[0].model_class};
  std::map<std::string_view, std::vector<const ParameterNorms*>> copies;
  for (const ModelNorms& model : models) {
    joined.processes.push_back(model.processes[0]);
    for (const ParameterNorms& parameter : model.parameters) {
      auto& known = copies[parameter.name];
      if (known.empty()) joined.parameters.push_back({parameter.name, parameter.module_class});
      known.push_back(&parameter);
    }
  }
  int64_t balance = 0;  // Gradients that add up, less those that do not.
  for (ParameterNorms& parameter : joined.parameters) {
    for (const ParameterNorms* copy : copies[parameter.name]) {
      parameter.elements = std::max(parameter.elements, copy->elements);
      parameter.trainable = parameter.trainable || copy->trainable;
    }
    parameter.whole = join_series(copies[parameter.name], parameter.elements);
    for (const StepNorms& step : parameter.whole) {
      if (!step.gradient.absent()) balance += step.gradient.known() ? 1 : -1;
    }
  }
  return balance >= 0 ? std::optional(std::move(joined)) : std::nullopt;
}

bool has_shards(const ModelNorms& model) {
  return std::ranges::any_of(model.parameters,
                             [](const auto& parameter) { return !parameter.shard.empty(); });
}

}  // namespace

std::vector<ModelNorms> join_ranks(std::vector<ModelNorms> models,
                                   const std::set<int64_t>& group_members) {
  std::set<int64_t> ranks;
  std::map<std::pair<uint64_t, std::string>, std::vector<ModelNorms>> by_model;
  for (ModelNorms& model : models) {
    ranks.insert(model.processes[0].rank);
    by_model[{model.number, model.model_class}].push_back(std::move(model));
  }
  std::vector<ModelNorms> joined;
  for (auto& [key, copies] : by_model) {
    if (std::ranges::includes(ranks, group_members) && std::ranges::any_of(copies, has_shards)) {
      if (std::optional<ModelNorms> whole = join_shards(copies)) {
        joined.push_back(std::move(*whole));
        continue;
      }
    }
    const auto first = std::ssize(joined);
    for (ModelNorms& copy : copies) {
      const auto same =
          std::find_if(joined.begin() + first, joined.end(),
                       [&](const ModelNorms& model) { return are_replicas(model, copy); });
      if (same == joined.end()) {
        joined.push_back(std::move(copy));
      } else {
        same->processes.push_back(copy.processes[0]);
      }
    }
  }
  return joined;
}

}  // namespace torchtap::questions
