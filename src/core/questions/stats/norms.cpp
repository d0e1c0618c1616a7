// Follows the summaries of each parameter and its gradient through the calls of a process.
//
// A summary belongs to a parameter if its tensor has the name, or covers exactly the same memory:
// `linear` reads its weight only through a transpose, and a frozen weight is read by nothing else.
//
// A step's gradient is the last one seen until an optimizer reads it or the program zeroes it. So
// it includes accumulation, DDP's average and clipping. Its raw gradient is the last one seen until
// a call outside backward changes it. A write to the same memory through another tensor, such as
// the all-reduce of a bucket, makes both unknown until a call reads the gradient again.
#include "core/questions/stats/norms.h"

#include <algorithm>
#include <array>
#include <deque>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/saturating.h"
#include "base/text/strings.h"
#include "core/model/call_tensors.h"

namespace torchtap::questions {
namespace {

constexpr Norm kUnknownNorm{Norm::State::kUnknown};

Norm norm_of(const Call& call, const CallTensor& tensor, const TensorValues& values) {
  const TensorType type = tensor.type.tensor();
  const uint64_t elements = saturating_product(tensor.type.sizes());
  const uint64_t reals = call.header().dtypes[type.dtype].starts_with("complex") ? 2 : 1;
  // A sparse gradient can hold an index several times, so its values do not give its norm.
  if (!values.checked() || values.count / reals != elements ||
      call.header().layouts[type.layout].starts_with("sparse")) {
    return kUnknownNorm;
  }
  const double squares = values.summary.nans != 0 ? std::numeric_limits<double>::quiet_NaN()
                         : values.infs() != 0     ? std::numeric_limits<double>::infinity()
                                                  : values.summary.sum_of_squares;
  return {Norm::State::kKnown, squares, elements};
}

class ProcessNorms {
 public:
  explicit ProcessNorms(const ProcessInfo& info) : info_(info) {}

  void see(const Call& call) {
    if (call.phase() == Phase::kBackward && !call.is_event()) {
      backward_passes_ += std::exchange(in_backward_, true) ? 0 : 1;
      backward_step_ = call.context.step;
    } else if (!call.values.empty()) {
      in_backward_ = false;
    }
    if (call.input_names.empty() && call.output_names.empty() &&
        std::ranges::none_of(call.values, [&](const TensorValues& values) {
          return holds_followed(call.tensor_of(values).storage);
        })) {
      return;
    }
    const std::vector<CallTensor> inputs = input_tensors(call);
    const std::vector<CallTensor> outputs = output_tensors(call);
    // The call that stores a gradient has its values in an argument, and its name in the result.
    const std::vector<Followed*> of_outputs = identify(call, outputs, call.output_names);
    const std::vector<Followed*> of_inputs = identify(call, inputs, call.input_names);
    if (call.event() == EventKind::kModel) {
      for (Followed* followed : of_inputs) {
        if (followed != nullptr) followed->owner->position = positions_++;
      }
    }

    std::vector<Sighting> sightings;
    for (const TensorValues& values : call.values) {
      const bool result = values.access == Access::kResult;
      const CallTensor& tensor = (result ? outputs : inputs)[values.tensor];
      const bool writes = result || (values.access == Access::kWritten && tensor.written);
      if (Followed* followed = (result ? of_outputs : of_inputs)[values.tensor]) {
        sightings.push_back({followed, norm_of(call, tensor, values), writes});
      } else if (writes && !result) {
        lose_overlapping(call, tensor);
      }
    }
    std::ranges::stable_partition(sightings, [](const Sighting& seen) { return !seen.written; });
    record(call, sightings, std::ranges::all_of(inputs, &CallTensor::written));
  }

  void finish(std::vector<ModelNorms>& models) {
    drop_unused_gradients();
    std::map<uint64_t, ModelNorms> by_number;
    // A checkpoint can be loaded in any order, so the first uses do not give the model's order.
    std::vector<Weights*> ordered;
    ordered.reserve(parameters_.size());
    for (Weights& parameter : parameters_) ordered.push_back(&parameter);
    std::ranges::stable_sort(ordered, {}, &Weights::position);
    for (Weights* parameter : ordered) {
      ModelNorms& model = by_number[parameter->model];
      if (model.processes.empty()) model = {parameter->model, parameter->model_class, {info_}};
      model.parameters.push_back(std::move(parameter->norms));
    }
    for (auto& [number, model] : by_number) models.push_back(std::move(model));
  }

 private:
  struct Weights;
  using Place = std::pair<uint64_t, int64_t>;  // A storage and an offset.
  // A number of backward passes, and a step.
  using Moment = std::pair<uint64_t, uint64_t>;

  // A parameter or its gradient, whole or this rank's shard.
  struct Followed {
    Weights* owner = nullptr;
    NormSeries* series = nullptr;
    bool is_gradient = false;

    std::optional<Place> place;
    Region region;
    uint64_t elements = 0;
    std::string dtype;

    Norm now;
    Norm raw;
    std::optional<uint64_t> changed_in;  // The step in which a call outside backward changed it.
    std::optional<Moment> settled;       // When it was last updated, applied or zeroed.
  };

  struct Weights {
    ParameterNorms norms;
    uint64_t model = 0;
    std::string model_class;
    uint64_t position = UINT64_MAX;   // In `named_parameters()`, if a model's event has listed it.
    std::array<Followed, 4> tensors;  // The weight and its gradient, then their shards.
  };

  struct Sighting {
    Followed* tensor;
    Norm norm;
    bool written;
  };

  Moment moment(const Call& call) const { return {backward_passes_, call.context.step}; }

  auto first_in(uint64_t storage) { return by_place_.lower_bound({storage, INT64_MIN}); }

  bool holds_followed(uint64_t storage) {
    const auto found = first_in(storage);
    return found != by_place_.end() && found->first.first == storage;
  }

  Followed* with_memory_of(const Call& call, const CallTensor& tensor) {
    const auto found = by_place_.find({tensor.ref->storage, tensor.ref->offset});
    if (found == by_place_.end()) return nullptr;
    const Followed& known = *found->second;
    const Region region = tensor.memory(call).region;
    const bool same = known.elements == saturating_product(tensor.type.sizes()) &&
                      known.dtype == call.header().dtypes[tensor.type.tensor().dtype] &&
                      known.region.covers(region) && region.covers(known.region);
    return same ? found->second : nullptr;
  }

  std::vector<Followed*> identify(const Call& call, const std::vector<CallTensor>& tensors,
                                  const std::vector<const TensorName*>& names) {
    std::vector<Followed*> found(tensors.size());
    for (size_t index = 0; index < tensors.size(); ++index) {
      const TensorName* name = index < names.size() ? names[index] : nullptr;
      if (name == nullptr) {
        found[index] = with_memory_of(call, tensors[index]);
      } else if (name->kind == TensorKind::kParameter || name->kind == TensorKind::kGradient) {
        found[index] = follow(call, tensors[index], *name);
      }
    }
    return found;
  }

  Weights& parameter_named(const Call& call, const CallTensor& tensor, const TensorName& name) {
    Weights*& parameter = by_name_[{name.model, std::string(name.owner())}];
    if (parameter != nullptr) return *parameter;
    // A parameter gets a new name when a model that contains its own is first called.
    const Followed* known = with_memory_of(call, tensor);
    const bool renamed = known != nullptr && !known->is_gradient;
    parameter = renamed ? known->owner : &parameters_.emplace_back();
    parameter->norms.name = name.owner();
    parameter->model = name.model;
    parameter->model_class = name.model_class;
    for (size_t index = 0; !renamed && index < parameter->tensors.size(); ++index) {
      ParameterNorms& norms = parameter->norms;
      parameter->tensors[index] = {parameter, index >= 2 ? &norms.shard : &norms.whole,
                                   index % 2 != 0};
    }
    return *parameter;
  }

  Followed* follow(const Call& call, const CallTensor& tensor, const TensorName& name) {
    Weights& parameter = parameter_named(call, tensor, name);
    ParameterNorms& norms = parameter.norms;
    const TensorType type = tensor.type.tensor();
    const bool is_gradient = name.kind == TensorKind::kGradient;
    const uint64_t elements = saturating_product(tensor.type.sizes());
    // A parameter that is frozen still required a gradient when it was initialised.
    norms.trainable = norms.trainable || is_gradient ||
                      (!call.setup && (type.flags & TensorType::kRequiresGrad) != 0);
    const size_t dot = norms.name.rfind('.');
    if (!norms.module_class && !call.is_event() &&
        call.origin().module ==
            std::string_view(norms.name).substr(0, dot != std::string::npos ? dot : 0)) {
      norms.module_class = call.origin().module_class;
    }
    // A DTensor has the shape of the whole. Its values are in the calls on its local tensor.
    const bool wraps = (type.flags & TensorType::kSubclass) != 0;
    if (wraps || !name.shard) norms.elements = elements;
    if (wraps) return nullptr;

    Followed& followed = parameter.tensors[(name.shard ? 2 : 0) + (is_gradient ? 1 : 0)];
    if (with_memory_of(call, tensor) != &followed) move(followed, call, tensor);
    if (!is_gradient && !call.setup && !call.is_event()) {
      // A lookup reads only some rows of an embedding. If that is frozen, it keeps its last norm.
      const bool unchanged = !norms.trainable && call.header().windows.empty();
      Norm& weight = step_of(followed, call).weight;
      if (weight.absent()) weight = unchanged && followed.now.known() ? followed.now : kUnknownNorm;
    }
    return &followed;
  }

  void move(Followed& followed, const Call& call, const CallTensor& tensor) {
    if (followed.place) by_place_.erase(*followed.place);
    followed.place.reset();
    if (!followed.is_gradient) followed.now = {};
    followed.region = tensor.memory(call).region;
    followed.elements = saturating_product(tensor.type.sizes());
    followed.dtype = call.header().dtypes[tensor.type.tensor().dtype];
    if (followed.region.empty()) return;
    const Place place{tensor.ref->storage, tensor.ref->offset};
    if (Followed* other = std::exchange(by_place_[place], &followed)) other->place.reset();
    followed.place = place;
  }

  static StepNorms& step_of(const Followed& followed, const Call& call) {
    NormSeries& series = *followed.series;
    if (series.empty() || series.back().step < call.context.step) {
      series.push_back({call.context.step});
    }
    return series.back();
  }

  void lose_overlapping(const Call& call, const CallTensor& tensor) {
    const uint64_t storage = tensor.ref->storage;
    if (!holds_followed(storage)) return;
    const Region region = tensor.memory(call).region;
    for (auto at = first_in(storage); at != by_place_.end() && at->first.first == storage; ++at) {
      Followed& followed = *at->second;
      if (!followed.region.overlaps(region)) continue;
      if (!followed.is_gradient) {
        followed.now = kUnknownNorm;
      } else if (followed.settled != moment(call) && !followed.series->empty() &&
                 !followed.series->back().gradient.absent() &&
                 followed.series->back().step == call.context.step) {
        note_gradient(call, followed, kUnknownNorm, true);
      }
    }
  }

  // `only_writes`: the call has no tensor argument that it merely reads, as in `zero_`.
  void record(const Call& call, const std::vector<Sighting>& sightings, bool only_writes) {
    const auto is_update = [](const Sighting& seen) {
      return seen.written && !seen.tensor->is_gradient;
    };
    const auto is_zeroed = [](const Sighting& seen) {
      return !seen.written || (seen.norm.known() && seen.norm.squares == 0);
    };
    const bool updates = std::ranges::any_of(sightings, is_update);
    const bool zeroes = only_writes && !updates && call.phase() != Phase::kBackward &&
                        std::ranges::all_of(sightings, is_zeroed);
    for (const auto& [tensor, norm, written] : sightings) {
      if (!tensor->is_gradient) {
        note_weight(call, *tensor, norm, written);
      } else if (zeroes) {
        tensor->settled = moment(call);
      } else if (call.phase() == Phase::kOptimizer) {
        apply_gradient(call, *tensor, norm, written, updates);
      } else if (call.phase() == Phase::kBackward || tensor->settled != moment(call)) {
        note_gradient(call, *tensor, norm, written);
      }
    }
  }

  void note_weight(const Call& call, Followed& weight, const Norm& norm, bool written) {
    if (written || norm.known()) weight.now = norm;
    if (call.setup) return;
    if (written && (call.phase() == Phase::kOptimizer || backward_step_ == call.context.step)) {
      weight.settled = moment(call);
    }
    if (!written && norm.known() && weight.settled != moment(call)) {
      step_of(weight, call).weight = norm;
    }
  }

  void note_gradient(const Call& call, Followed& gradient, const Norm& norm, bool written) {
    if (!written && !norm.known() && !gradient.now.absent() && call.phase() != Phase::kBackward)
      return;
    if (call.phase() == Phase::kBackward) gradient.changed_in.reset();
    if (written && call.phase() == Phase::kForward) gradient.changed_in = call.context.step;
    gradient.now = norm;
    if (gradient.changed_in != call.context.step) gradient.raw = norm;
    // Until the next backward pass, a gradient is left over from an earlier step.
    if (call.setup || backward_step_ != call.context.step) return;
    StepNorms& step = step_of(gradient, call);
    step.gradient = gradient.now;
    step.raw_gradient = gradient.raw;
  }

  // An optimizer can use a gradient as scratch space, so only its first read counts. But a fused
  // optimizer unscales the gradient in the call that `updates` the weights.
  void apply_gradient(const Call& call, Followed& gradient, const Norm& norm, bool written,
                      bool updates) {
    if (call.setup) return;
    StepNorms& step = step_of(gradient, call);
    if (written && updates) step.gradient = norm;
    if (written || (step.applied && gradient.settled == moment(call))) return;
    if (gradient.changed_in != call.context.step) gradient.raw = norm;
    step.gradient = gradient.now = norm;
    step.raw_gradient = gradient.raw;
    step.applied = true;
    gradient.settled = moment(call);
  }

  // In a GAN, the generator's backward pass also leaves gradients in the discriminator, which no
  // optimizer uses. And what follows the last step only evaluates or saves the weights.
  void drop_unused_gradients() {
    std::set<uint64_t> optimized;
    std::optional<uint64_t> last_trained;
    for_each_series([&](NormSeries& series) {
      for (const StepNorms& step : series) {
        if (step.applied) optimized.insert(step.step);
        if (!step.gradient.absent()) last_trained = std::max(last_trained.value_or(0), step.step);
      }
    });
    for_each_series([&](NormSeries& series) {
      const bool has_optimizer = std::ranges::any_of(series, &StepNorms::applied);
      for (StepNorms& step : series) {
        if (has_optimizer && !step.applied && optimized.contains(step.step)) {
          step.gradient = step.raw_gradient = {};
        }
      }
      if (last_trained && !series.empty() && series.back().step == *last_trained + 1)
        series.pop_back();
    });
  }

  void for_each_series(const auto& visit) {
    for (Weights& parameter : parameters_) {
      visit(parameter.norms.whole);
      visit(parameter.norms.shard);
    }
  }

  ProcessInfo info_;
  std::deque<Weights> parameters_;  // In the order in which they were first seen.
  std::map<std::pair<uint64_t, std::string>, Weights*> by_name_;
  std::map<Place, Followed*> by_place_;
  uint64_t positions_ = 0;
  uint64_t backward_passes_ = 0;
  bool in_backward_ = false;
  std::optional<uint64_t> backward_step_;  // Of the latest backward pass.
};

void require_values_and_names(const Reader& reader) {
  if (!reader.any_recorded(kRecordedProgram) && !reader.processes().empty()) {
    throw TraceError(concat({"the trace holds no names of parameters",
                             reader.has_values() ? "" : " and no values",
                             ": it is from an older torchtap, or of a program without Python; "
                             "record the program again with `torchtap run --values`"}));
  }
  if (!reader.has_values()) {
    throw TraceError("the trace holds no values; record it with `torchtap run --values`");
  }
}

}  // namespace

RunNorms follow_norms(const std::string& path, Progress& progress) {
  Reader reader(path);
  require_values_and_names(reader);
  reader.include_events();
  RunNorms run;
  std::map<std::tuple<int64_t, int64_t, uint64_t>, ProcessNorms> processes;  // By rank first.
  std::set<std::pair<uint64_t, std::string>> groups;
  size_t members_read = 0;
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    if (const auto& collective = call->collective) {
      if (collective->worker) continue;
      if (members_read < 16 * kMaxGroupMembers &&
          groups.emplace(call->process_key(), collective->group).second) {
        const std::vector<int64_t> ranks = collective->ranks();
        members_read += ranks.size();
        // One rank that the trace lacks is enough to tell that some are missing.
        for (const int64_t rank : ranks) {
          if (run.group_members.size() <= reader.processes().size()) run.group_members.insert(rank);
        }
      }
    }
    if (call->compiling() || call->inner()) continue;
    const ProcessInfo& info = call->header().process;
    processes.try_emplace({info.rank, info.pid, info.token}, info).first->second.see(*call);
  }
  for (auto& [key, process] : processes) process.finish(run.models);
  if (run.models.empty()) {
    throw TraceError(
        "no parameter in the trace has a name; names come from named_parameters(), so "
        "record a program that calls an nn.Module with parameters");
  }
  run.windows = reader.windows();
  run.warnings = reader.warnings();
  return run;
}

}  // namespace torchtap::questions
