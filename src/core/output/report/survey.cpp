#include "core/output/report/survey.h"

#include <algorithm>
#include <functional>
#include <set>

#include "core/model/cost.h"
#include "core/model/kernels.h"
#include "core/model/module_path.h"
#include "core/output/text.h"

namespace torchtap::output {
namespace {

// Calls beyond these limits count under kOtherModules and kOtherOps.
constexpr size_t kMaxModules = 10'000;
constexpr size_t kMaxOps = 5'000;
constexpr size_t kMaxTotals = 40'000;
constexpr uint32_t kNoModule = 0;
constexpr uint32_t kOtherModules = 1;
constexpr uint32_t kOtherOps = 0;

constexpr size_t kMaxRepeats = size_t{1} << 18;
constexpr uint64_t kMinPasses = 3;
constexpr uint64_t kMinLoopShare = 20;  // A loop makes at least 1/20 of its process's calls.

uint64_t hash_of_text(const OptionalText& text) { return text ? hash_text(*text) : 0; }

}  // namespace

Survey::Survey(const std::string& path, const ReportScope& scope, Progress& progress)
    : modules_{{-1, "(no module)", ""}, {-1, "(too many modules to list)", ""}},
      ops_{"(too many operators to list)"} {
  RecordedSteps recorded;
  std::set<uint64_t> steps;
  const auto listing =
      visit_all(path, scope.filters, UINT64_MAX, progress, [&](const Entry& entry, bool chosen) {
        const Call& call = *entry.call;
        recorded.see(call);
        end_ns_ = std::max(end_ns_, call.start_ns + call.duration_ns);
        if (!chosen) {
          op_of(call.op());  // It may be the producer of a call that is listed.
          return true;
        }
        const auto [site, totals] = known(call);
        if (scope.setup || !call.setup) {
          ++totals->calls;
          totals->self_ns += call.self_ns(Level::kOp);
          totals->flops += static_cast<double>(flops_of(call));
        }
        ++calls_;
        end_index_ = entry.index + 1;
        const ProcessSurvey first{call.header().process, entry.index};
        ProcessSurvey& process = processes_.try_emplace(call.process_key(), first).first->second;
        ++process.calls;
        process.setup_calls += call.setup ? 1 : 0;
        if (call.phase() == Phase::kForward) count_repeat(call, site, entry.index);
        if (call.setup) return true;
        if (steps.empty() || call.context.step != *steps.rbegin()) steps.insert(call.context.step);
        return true;
      });
  find_loops();
  const Reader& reader = listing->reader();
  choose_axis(recorded, steps, !reader.windows().empty());
  has_values_ = reader.has_values();
  warnings_ = reader.warnings();
  if (!reader.processes().empty()) torch_version_ = reader.processes().front().torch_version;
}

uint64_t Survey::flops_of(const Call& call) {
  const uint64_t key = mix(call.arguments->serial, call.finished() ? call.results->serial : 0);
  return flops_.get(key | uint64_t{1} << 63, [&] { return cost_of(call).flops; });
}

const Survey::Known& Survey::known(const Call& call) {
  const uint64_t key =
      mix(call.origin().serial * 4 + static_cast<uint64_t>(call.phase()), call.arguments->serial);
  return known_.get(key | uint64_t{1} << 63, [&] { return describe(call); });
}

Survey::Known Survey::describe(const Call& call) {
  const std::optional<Origin> counted = counted_origin(call.origin());
  const Origin& origin = counted ? *counted : call.origin();
  CallSite site{hash_of_text(call.op().dotted_name), module_of(origin), op_of(call.op())};
  for (const uint64_t part :
       {hash_of_text(origin.root_class), hash_of_text(origin.module), hash_of_text(origin.file),
        uint64_t{origin.line}, static_cast<uint64_t>(call.phase())}) {
    site.hash = mix(site.hash, part) | 1;
  }
  if (totals_.size() >= kMaxTotals && !totals_.contains({site.module, call.phase(), site.op})) {
    site.module = kOtherModules;
  }
  return {site, &totals_[{site.module, call.phase(), site.op}]};
}

uint32_t Survey::module_of(const Origin& origin) {
  if (!origin.module) return kNoModule;
  uint32_t module = child_of(-1, origin.root_class.value_or(""));
  const std::string path = shown_path(*origin.module);
  for (std::string_view rest = path; !rest.empty() && module != kOtherModules;) {
    const size_t end = std::min(rest.find('.'), rest.size());
    module = child_of(module, rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  if (module != kOtherModules && modules_[module].kind.empty()) {
    modules_[module].kind = shown_name(origin.module_class.value_or(""));
  }
  return module;
}

uint32_t Survey::child_of(int64_t parent, std::string_view name) {
  const std::pair key{parent, std::string(name)};
  if (const auto found = children_.find(key); found != children_.end()) return found->second;
  if (modules_.size() >= kMaxModules) return kOtherModules;
  modules_.push_back({parent, shown_name(name), ""});
  return children_[key] = static_cast<uint32_t>(modules_.size() - 1);
}

uint32_t Survey::op_of(const Operator& op) {
  if (const auto found = op_numbers_.find(op.dotted_name); found != op_numbers_.end()) {
    return found->second;
  }
  if (ops_.size() >= kMaxOps) return kOtherOps;
  ops_.push_back(shown_name(op.dotted_name));
  return op_numbers_[op.dotted_name] = static_cast<uint32_t>(ops_.size() - 1);
}

void Survey::count_repeat(const Call& call, const CallSite& site, uint64_t index) {
  const uint64_t key = mix(call.process_key(), site.hash);
  if (const auto found = repeats_.find(key); found != repeats_.end()) {
    ++found->second.calls;
    found->second.only_in_setup = call.setup;
  } else if (repeats_.size() < kMaxRepeats) {
    repeats_[key] = {call.process_key(), site.hash, index, 1, site.module != kNoModule, call.setup};
  }
}

// The sites of a loop's body are all called equally often. So sites are grouped by their number of
// calls, and the group with the most sites is taken for the process's main loop.
void Survey::find_loops() {
  struct Loop {
    uint64_t sites = 0;
    uint64_t sites_in_modules = 0;
    const Repeats* first = nullptr;
  };
  std::map<std::pair<uint64_t, uint64_t>, Loop> loops;  // By process and passes.
  for (const auto& [key, repeats] : repeats_) {
    if (repeats.only_in_setup) continue;
    Loop& loop = loops[{repeats.process, repeats.calls}];
    if (loop.sites++ == 0 || repeats.first_index < loop.first->first_index) loop.first = &repeats;
    loop.sites_in_modules += repeats.in_module ? 1 : 0;
  }
  // Sites in modules count first, and a single pass competes too. Otherwise the loop that builds a
  // model's layers would win over the model's one call.
  std::map<uint64_t, std::pair<uint64_t, uint64_t>> best;
  for (const auto& [key, loop] : loops) {
    const auto [process_key, passes] = key;
    ProcessSurvey& process = processes_[process_key];
    // A site on its own shows no loop, unless it makes most of the calls.
    const uint64_t calls = process.calls - process.setup_calls;
    const bool matters =
        loop.sites == 1 ? 2 * passes > calls : loop.sites * passes * kMinLoopShare >= calls;
    const std::pair score{loop.sites_in_modules, loop.sites};
    if (!matters || score <= best[process_key]) continue;
    best[process_key] = score;
    process.anchor = passes >= kMinPasses ? loop.first->site : 0;
    process.passes = passes >= kMinPasses ? passes : 0;
  }
  repeats_ = {};
}

void Survey::choose_axis(const RecordedSteps& recorded, const std::set<uint64_t>& chosen,
                         bool windows) {
  uint64_t passes = 0;
  for (const auto& [key, process] : processes_) passes = std::max(passes, process.passes);
  if (passes != 0 && !windows && recorded.numbers().size() < 2) {
    axis_ = {true, 0, passes - 1};
    return;
  }
  if (chosen.empty()) return;
  axis_.steps.assign(chosen.begin(), chosen.end());
  // The calls that follow the last step are shown with it.
  if (chosen.size() > 1 && axis_.steps.back() == recorded.epilogue()) axis_.steps.pop_back();
  axis_.first = axis_.steps.front();
  axis_.last = axis_.steps.back();
}

size_t Survey::module_phases() const {
  std::set<std::pair<uint32_t, Phase>> pairs;
  for (const auto& [key, totals] : totals_) pairs.emplace(std::get<0>(key), std::get<1>(key));
  return pairs.size();
}

void Survey::write(JsonWriter& json) const {
  json.key("calls").integer(calls_);
  json.key("end_ns").integer(end_ns_);
  json.key("torch").string(shown_name(torch_version_));
  json.key("axis").open('{');
  json.key("unit").string(axis_.passes ? "pass" : "step");
  json.key("first").integer(axis_.first);
  json.key("last").integer(axis_.last);
  json.close('}');
  json.key("steps").array(consecutive_runs(axis_.steps),
                          [&](const auto& run) { json.integers(run); });
  json.key("warnings").strings(warnings_);
  json.key("ops").strings(ops_);

  json.key("modules").open('[');
  for (const Module& module : modules_) {
    json.open('[');
    json.integer(module.parent);
    json.string(module.name);
    json.string(module.kind);
    json.close(']');
  }
  json.close(']');

  json.key("totals").open('[');
  for (const auto& [key, totals] : totals_) {
    if (totals.calls == 0) continue;
    const auto [module, phase, op] = key;
    json.open('[');
    for (const uint64_t field : {uint64_t{module}, static_cast<uint64_t>(phase), uint64_t{op},
                                 totals.calls, totals.self_ns}) {
      json.integer(field);
    }
    json.real(totals.flops);
    json.close(']');
  }
  json.close(']');
}

}  // namespace torchtap::output
