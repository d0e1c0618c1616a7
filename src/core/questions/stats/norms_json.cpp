// The answer of `stats --by parameter`: filters, totals, and long series thinned out.
#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>

#include "base/glob.h"
#include "base/saturating.h"
#include "core/model/module_path.h"
#include "core/questions/answer.h"
#include "core/questions/stats/norms.h"

namespace torchtap::questions {
namespace {

NormSeries& series_of(ParameterNorms& parameter) {
  return parameter.shard.empty() ? parameter.whole : parameter.shard;
}

void filter_parameters(ModelNorms& model, const Selection& filters) {
  const OriginFilter& filter = filters.origin;
  std::erase_if(model.parameters, [&](const ParameterNorms& parameter) {
    const auto matches = [&](const std::string& pattern) {
      return module_matches(pattern, parameter.name, parameter.module_class) ||
             module_matches(pattern, shown_path(parameter.name), std::nullopt);
    };
    const auto names = [&](const std::string& pattern) {
      return name_matches(pattern, parameter.name) ||
             name_matches(pattern, parameter.name + ".grad");
    };
    return (!filter.modules.empty() && std::ranges::none_of(filter.modules, matches)) ||
           (!filters.tensors.empty() && std::ranges::none_of(filters.tensors, names));
  });
  for (ParameterNorms& parameter : model.parameters) {
    std::erase_if(series_of(parameter), [&](const StepNorms& step) {
      return step.step < filter.first_step || step.step >= filter.end_step;
    });
  }
}

void add_norm(Norm& total, const Norm& part) {
  if (part.absent()) return;
  total.state = total.absent() || total.known() ? part.state : Norm::State::kUnknown;
  total.squares += part.squares;
}

// All parameters as one vector, whose gradient norm is the one that clip_grad_norm_ returns.
ParameterNorms total_of(ModelNorms& model) {
  ParameterNorms total;
  std::map<uint64_t, std::pair<StepNorms, size_t>> steps;  // With how many weights each has.
  bool sharded = false;
  for (ParameterNorms& parameter : model.parameters) {
    total.elements = saturating_sum(total.elements, parameter.elements);
    total.trainable = total.trainable || parameter.trainable;
    sharded = sharded || !parameter.shard.empty();
    for (const StepNorms& step : series_of(parameter)) {
      auto& [sum, weights] = steps[step.step];
      sum.step = step.step;
      weights += step.weight.known() ? 1 : 0;
      for (const auto which :
           {&StepNorms::weight, &StepNorms::gradient, &StepNorms::raw_gradient}) {
        add_norm(sum.*which, step.*which);
      }
    }
  }
  for (auto& [sum, weights] : std::views::values(steps)) {
    if (weights != model.parameters.size()) sum.weight = {};
    (sharded ? total.shard : total.whole).push_back(sum);
  }
  return total;
}

// Keeps the first and last of each norm. Of each stretch between them it keeps the first step that
// is not finite, or else that with the largest gradient, so no spike is lost.
NormSeries thinned(const NormSeries& series, size_t max_steps) {
  if (max_steps == 0 || series.size() <= max_steps) return series;
  const auto size = [&](size_t index) {
    const StepNorms& step = series[index];
    const bool finite = std::isfinite(step.gradient.squares) && std::isfinite(step.weight.squares);
    return std::pair(!finite, finite ? step.gradient.squares : 0);
  };
  std::set<size_t> kept;
  for (size_t part = 0; part < max_steps; ++part) {
    const auto stretch =
        std::views::iota(part * series.size() / max_steps, (part + 1) * series.size() / max_steps);
    kept.insert(*std::ranges::max_element(stretch, {}, size));
  }
  for (const auto which : {&StepNorms::weight, &StepNorms::gradient}) {
    std::optional<size_t> last;
    for (size_t index = 0; index < series.size(); ++index) {
      if (!(series[index].*which).known()) continue;
      if (!last) kept.insert(index);
      last = index;
    }
    if (last) kept.insert(*last);
  }
  NormSeries steps;
  steps.reserve(kept.size());
  for (const size_t index : kept) steps.push_back(series[index]);
  return steps;
}

void write_parameter(JsonWriter& json, const ModelNorms& model, size_t group,
                     ParameterNorms& parameter, bool is_total, size_t max_steps) {
  json.open('{');
  json.key("name").string_if(is_total ? OptionalText() : parameter.name);
  json.key("label").string(shown_path(parameter.name));
  json.key("group").integer(group);
  json.key("model").integer(model.number);
  json.key("model_class").string(model.model_class);
  json.key("pids").integers(model.processes | std::views::transform(&ProcessInfo::pid));
  json.key("ranks").array(model.processes, [&](const ProcessInfo& process) {
    if (process.rank >= 0) json.integer(process.rank);
  });
  json.key("shard").boolean(!parameter.shard.empty());
  json.key("elements").integer(parameter.elements);
  json.key("trainable").boolean(parameter.trainable);
  const NormSeries& all = series_of(parameter);
  json.key("step_count").integer(all.size());
  json.key("unknown").integer(std::ranges::count(
      all, Norm::State::kUnknown, [](const StepNorms& step) { return step.gradient.state; }));
  const NormSeries series = thinned(all, max_steps);
  json.key("steps").integers(series | std::views::transform(&StepNorms::step));
  const auto write_norms = [&](std::string_view key, Norm StepNorms::* which) {
    json.key(key).array(series, [&](const StepNorms& step) {
      (step.*which).known() ? json.real(std::sqrt((step.*which).squares)) : json.null();
    });
  };
  write_norms("weight_norms", &StepNorms::weight);
  write_norms("grad_norms", &StepNorms::gradient);
  write_norms("raw_grad_norms", &StepNorms::raw_gradient);
  json.close('}');
}

}  // namespace

std::string norms_answer(const std::string& path, const Selection& filters, size_t max_steps,
                         Progress& progress) {
  const OriginFilter& filter = filters.origin;
  RunNorms run = follow_norms(path, progress);
  std::erase_if(run.models, [&](const ModelNorms& model) {
    const ProcessInfo& process = model.processes[0];
    return filter.pid.value_or(process.pid) != process.pid ||
           filter.rank.value_or(process.rank) != process.rank;
  });
  std::vector<ModelNorms> models = join_ranks(std::move(run.models), run.group_members);
  for (ModelNorms& model : models) filter_parameters(model, filters);
  std::erase_if(models, [](const ModelNorms& model) { return model.parameters.empty(); });

  return make_answer(run.warnings, [&](JsonWriter& json) {
    json.key("by").string("parameter");
    write_windows(json, run.windows);
    json.key("rows").open('[');
    for (size_t group = 0; group < models.size(); ++group) {
      for (ParameterNorms& parameter : models[group].parameters) {
        write_parameter(json, models[group], group, parameter, false, max_steps);
      }
    }
    json.close(']');
    json.key("totals").open('[');
    for (size_t group = 0; group < models.size(); ++group) {
      ParameterNorms total = total_of(models[group]);
      write_parameter(json, models[group], group, total, true, max_steps);
    }
    json.close(']');
    json.key("complete").boolean(run.warnings.empty());
  });
}

}  // namespace torchtap::questions
