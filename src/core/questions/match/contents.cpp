#include "core/questions/match/contents.h"

#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/escape.h"
#include "base/text/strings.h"
#include "core/model/dtypes.h"
#include "core/questions/match/distance.h"
#include "core/replay/magnitude.h"
#include "core/replay/replayer.h"
#include "format/file_names.h"
#include "format/settings.h"

namespace torchtap::questions::match {
namespace {

using replay::LiveTensor;
using replay::Outcome;
using replay::Step;

constexpr uint64_t kMaxElementBytes = 32'000'000'000;
// A mask holds -inf in one port, and the lowest finite number in another.
constexpr float kAsGoodAsInfinite = 1e30F;
// In steps between neighbouring values. One rounding errs by 0.29 of a step. Narrow types are
// summed in float32, and rounded once. A float32 sum gathers many roundings, and there is room to
// be generous, since any fault is far larger.
constexpr double kNarrowSteps = 0.3;
constexpr double kPointwiseSteps = 4;
constexpr double kSummingSteps = 32;
constexpr double kTf32Steps = 0x1p13 * kNarrowSteps;
// The noise of fewer elements may be small by chance.
constexpr uint64_t kFewElements = 16;

bool is_narrow(std::string_view dtype) { return spacing_of(dtype) > spacing_of("float32"); }

double spread_of(std::span<const float> reals, double typical) {
  constexpr size_t kSamples = 8192;
  if (reals.size() == 1) return reals[0] == std::round(reals[0]) || std::isnan(reals[0]) ? 0 : 1;
  const Metric metric{typical};
  RootMeanSquare spread;
  const auto add = [&](size_t index) {
    spread.add(metric(reals[index],
                      reals[(index + 1 + mix(index, 2) % (reals.size() - 1)) % reals.size()]));
  };
  for (size_t index = 0; index < kSamples && reals.size() > kSamples; ++index)
    add(mix(index, 1) % reals.size());
  // The sample may have missed all that a sparse tensor holds.
  if (spread.squares() < 16) {
    spread = {};
    for (size_t index = 0; index < reals.size(); ++index) add(index);
  }
  return spread.value();
}

double steps_of_rounding(const Step& step, const replay::Operand& result) {
  const Call& call = step.call;
  const auto is_as_narrow = [&](const Step::Input& input) {
    return !input.operand || !input.operand->is_float() ||
           spacing_of(input.operand->dtype) >= spacing_of(result.dtype);
  };
  if (only_moves_elements(call) && std::ranges::all_of(step.inputs, is_as_narrow)) return 0;
  if (is_narrow(result.dtype)) return kNarrowSteps;
  if (is(call, Trait::kPointwise) || call.inputs.empty() || call.phase() == Phase::kOptimizer) {
    return kPointwiseSteps;
  }
  const Settings settings = Settings::unpack(call.settings);
  const bool on_host = result.device().type == DeviceCode().type;
  const bool convolves = has_part(call.op().name, "convolution");
  const Float32Mode mode = on_host     ? settings.cpu_matmul
                           : convolves ? settings.cuda_convolution
                                       : settings.cuda_matmul;
  return mode == Float32Mode::kFull || result.dtype != "float32" ? kSummingSteps
         : mode == Float32Mode::kTf32                            ? kTf32Steps
                                                                 : 8 * kTf32Steps;
}

class ContentReader {
 public:
  ContentReader(MatchedRun& run, const replay::Plan& plan, replay::Executor& executor,
                ElementFile& file, const std::set<uint64_t>& in_both)
      : run_(run),
        executor_(executor),
        file_(file),
        in_both_(in_both),
        exact_(run.graph.source.path, plan, executor, true),
        rounded_(run.graph.source.path, plan, executor, false),
        noises_(run.graph.values.size()) {}

  void carry_out(const Step& step, size_t position) {
    const std::vector<RunValue>& values = run_.graph.values;
    const auto is_next = [&] {
      return next_ < values.size() && values[next_].position == position;
    };
    // An event's data comes with the markers before it, so arguments are there before any step.
    for (; is_next() && values[next_].enters; ++next_) {
      const uint32_t index = values[next_].index;
      if (index >= step.inputs.size()) continue;
      if (const auto& operand = step.inputs[index].operand) {
        // Narrow weights have been rounded from those that the other run may have.
        take(*operand, is_narrow(operand->dtype) ? kNarrowSteps : 0, true);
      }
    }
    judge(step, exact_.carry_out(step));
    const bool follows = rounded_.carry_out(step).kind == Outcome::Kind::kReproduced;
    for (; is_next(); ++next_) {
      if (values[next_].index >= step.products.size()) continue;
      const Step::Product& product = step.products[values[next_].index];
      const auto exact = exact_.find(product.operand);
      if (exact && step.kind == Step::Kind::kRun && (!follows || !product.operand.is_float())) {
        rounded_.assign(product.operand, *exact);
      }
      const bool is_whole =
          !product.is_partial() && !product.values->has(TensorValues::kUninitialised);
      take(product.operand, is_whole ? steps_of_rounding(step, product.operand) : 0, !follows);
    }
    exact_.release(step, position);
    rounded_.release(step, position);
  }

  bool reproduced() const { return reproduced_; }

 private:
  void judge(const Step& step, const Outcome& outcome) {
    using enum Outcome::Kind;
    reproduced_ &= outcome.kind != kDiffers;
    if (outcome.kind == kLacksData || outcome.kind == kRefused || outcome.kind == kRaised) {
      cannot_tell(
          concat({printable(step.call.op().dotted_name), " in ", in_quotes(run_.graph.source.path),
                  " cannot be replayed; `torchtap replay` says why"}));
    }
  }

  std::vector<float> read_floats(const LiveTensor& tensor) {
    replay::HostBytes bytes = executor_.map(tensor.storage, tensor.operand.footprint);
    std::vector<float> reals(tensor.operand.reals());
    tensor.operand.read(bytes.first(), std::span(reals));
    for (float& real : reals) {
      if (std::abs(real) >= kAsGoodAsInfinite) real = std::copysign(INFINITY, real);
    }
    return reals;
  }

  // With `inherits`, the second replay has lost the noise of the value's inputs, as after a fused
  // kernel, whose result is stored.
  void take(const replay::Operand& operand, double steps, bool inherits) {
    const RunValue& value = run_.graph.values[next_];
    double inherited = 0;
    for (const ValueId input : value.inputs) inherited = std::max(inherited, noises_[input]);
    noises_[next_] = inherited;
    const auto exact = exact_.find(operand);
    const auto rounded = rounded_.find(operand);
    std::optional<uint32_t>& number = run_.content_of[next_];
    if (!exact || !rounded) return number.reset();
    if (inherits && value.is_float)
      steps = std::max(steps, 2 * inherited / spacing_of(value.dtype));
    if (steps != 0) executor_.perturb(*rounded, steps, mix(next_, 3));
    if (!number) return;

    Content& content = run_.contents[*number];
    if (content.first == next_ && !(value.is_source && in_both_.contains(identity_of(value)))) {
      measure(content, read_floats(*exact), read_floats(*rounded));
      if (value.count() < kFewElements && value.is_float)
        content.noise = std::max(content.noise, inherited);
    }
    if (content.offset) noises_[next_] = content.noise;
  }

  void measure(Content& content, const std::vector<float>& exact,
               const std::vector<float>& rounded) {
    content.offset = file_.add(run_.value_of(content), exact);
    content.typical = replay::typical_magnitude<float>(exact);
    content.spread = spread_of(exact, content.typical);
    const Metric metric{content.typical};
    RootMeanSquare noise;
    double magnitudes = 0;
    for (size_t index = 0; index < exact.size(); ++index) {
      noise.add(metric(exact[index], rounded[index]));
      magnitudes += std::isfinite(exact[index]) ? std::abs(exact[index]) : 0;
    }
    content.noise = noise.value();
    content.mean_magnitude = magnitudes / static_cast<double>(exact.size());
  }

  MatchedRun& run_;
  replay::Executor& executor_;
  ElementFile& file_;
  const std::set<uint64_t>& in_both_;
  replay::Replayer exact_;
  replay::Replayer rounded_;
  std::vector<double> noises_;  // By value.
  ValueId next_ = 0;
  bool reproduced_ = true;
};

void group_equal_values(MatchedRun& run) {
  std::map<std::pair<uint64_t, bool>, uint32_t> numbers;
  run.content_of.resize(run.graph.values.size());
  for (ValueId id = 0; id < run.graph.values.size(); ++id) {
    const RunValue& value = run.graph.values[id];
    if (!value.is_compared) continue;
    const auto [found, added] =
        numbers.try_emplace({identity_of(value), value.is_source}, numbers.size());
    if (added) run.contents.push_back({id});
    run.content_of[id] = found->second;
  }
}

// Summaries have no second replay. A value is allowed an error by the narrowest dtype on its way.
void estimate_noise(MatchedRun& run) {
  constexpr double kWideNoise = 1e-5;
  std::vector<double> noises(run.graph.values.size());
  for (ValueId id = 0; id < noises.size(); ++id) {
    const RunValue& value = run.graph.values[id];
    if (!value.is_float) continue;
    noises[id] = std::max(2 * spacing_of(value.dtype), kWideNoise);
    for (const ValueId input : value.inputs) noises[id] = std::max(noises[id], noises[input]);
    if (const auto number = run.content_of[id]) {
      const Summary& summary = value.values.summary;
      run.contents[*number].noise = noises[id];
      const bool varies =
          value.count() == 1 ? summary.max != std::round(summary.max) : value.varies();
      run.contents[*number].spread = varies ? 1 : 0;
    }
  }
}

}  // namespace

uint64_t identity_of(const RunValue& value) {
  return mix(mix(value.values.summary.hash, value.count()), hash_text(value.dtype));
}

ElementFile::~ElementFile() {
  if (!mapped_.empty()) ::munmap(const_cast<float*>(mapped_.data()), mapped_.size_bytes());
}

void ElementFile::open(uint64_t elements) {
  const std::filesystem::path folder = std::filesystem::temp_directory_path();
  const uint64_t room =
      std::min<uint64_t>(std::filesystem::space(folder).available / 2, kMaxElementBytes);
  if (elements > room / sizeof(float)) {
    cannot_tell(concat({"their tensors take ", with_commas(elements / 250'000), " MB, and ",
                        in_quotes(folder.native()), " has room for ", with_commas(room / 1'000'000),
                        "; compare a part, as with --step 0:2 or --module, or set TMPDIR"}));
  }
  const std::string path = folder / ("torchtap-values-" + std::to_string(random_token()));
  file_.emplace(path, O_RDWR | O_CREAT | O_EXCL, 0600);
  ::unlink(path.c_str());
}

uint64_t ElementFile::add(const RunValue& value, std::span<const float> reals) {
  const auto [found, added] = offsets_.try_emplace(identity_of(value), size_);
  if (added && file_) {
    file_->write_at(size_ * sizeof(float),
                    {reinterpret_cast<const uint8_t*>(reals.data()), reals.size_bytes()});
    size_ += reals.size();
  }
  return found->second;
}

std::span<const float> ElementFile::map() {
  if (size_ == 0 || !file_) return {};
  const void* start =
      ::mmap(nullptr, size_ * sizeof(float), PROT_READ, MAP_SHARED, file_->get(), 0);
  if (start == MAP_FAILED) FileDescriptor::fail(errno);
  return mapped_ = {static_cast<const float*>(start), size_};
}

void read_contents(std::array<MatchedRun, 2>& runs, const ExecutorTable* executor,
                   ElementFile& file, Progress& progress) {
  std::array<std::set<uint64_t>, 2> identities;
  for (size_t side = 0; side < 2; ++side) {
    group_equal_values(runs[side]);
    if (executor == nullptr) estimate_noise(runs[side]);
    for (const Content& content : runs[side].contents) {
      identities[side].insert(identity_of(runs[side].value_of(content)));
    }
  }
  if (executor == nullptr) return;
  // The weights that both runs have need not be read.
  std::set<uint64_t> in_both;
  std::ranges::set_intersection(identities[0], identities[1],
                                std::inserter(in_both, in_both.end()));
  std::map<uint64_t, uint64_t> counts;
  for (const MatchedRun& run : runs) {
    for (const Content& content : run.contents) {
      const RunValue& value = run.value_of(content);
      if (!value.is_source || !in_both.contains(identity_of(value)))
        counts[identity_of(value)] = value.count();
    }
  }
  uint64_t elements = 0;
  for (const auto& [identity, count] : counts) elements = saturating_sum(elements, count);

  try {
    file.open(elements);
    for (size_t side = 0; side < 2; ++side) {
      MatchedRun& run = runs[side];
      const replay::Plan plan = replay::plan_of(run.graph.source, progress);
      replay::Executor session(*executor);
      ContentReader reader(run, plan, session, file, in_both);
      progress.begin_pass(0.4 * static_cast<double>(side), 0.4 * static_cast<double>(side + 1));
      const auto& values = run.graph.values;
      const auto last =
          std::ranges::find(values.rbegin(), values.rend(), true, &RunValue::is_compared);
      run.graph.source.read(progress, [&](const Step& step, size_t position) {
        if (last == values.rend() || position > last->position) return false;
        reader.carry_out(step, position);
        return true;
      });
      if (reader.reproduced()) continue;
      run.graph.warnings.push_back(in_quotes(run.graph.source.path) +
                                   " does not replay bit for bit here, so these are the values of "
                                   "its replay; `torchtap replay` says where it departs");
    }
    const std::span<const float> all = file.map();
    for (MatchedRun& run : runs) {
      for (Content& content : run.contents) {
        if (content.offset)
          content.reals = all.subspan(*content.offset, run.value_of(content).count());
      }
    }
  } catch (const replay::CallFailure& failure) {
    cannot_tell(concat({"a tensor cannot be replayed: ", failure.what()}));
  } catch (const std::system_error& error) {
    cannot_tell("their tensors cannot be kept in a temporary file: " + error.code().message() +
                "; set TMPDIR");
  }
}

}  // namespace torchtap::questions::match
