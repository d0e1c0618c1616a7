#include "core/questions/diff/survey.h"

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>
#include <utility>

#include "core/reader/reader.h"

namespace torchtap::questions {
namespace {

bool is_parameter(const TensorName* name) {
  return name != nullptr && name->kind == TensorKind::kParameter;
}

void note_role(ThreadSurvey& thread, const Call& call) {
  if (call.is_event()) return;
  thread.only_in_nodes = thread.only_in_nodes && call.context.node_name;
  thread.runs_model = thread.runs_model || call.context.node_name ||
                      (!call.setup && std::ranges::any_of(call.input_names, is_parameter));
  if (is(call, Trait::kAdoptsStorage)) thread.last_adoption_ns = call.start_ns;
}

void note_weights(ThreadSurvey& thread, const Call& call, const DiffCall& hashed) {
  if (call.setup) return;
  for (const DiffTensor& result : hashed.outputs) {
    if (!result.written || !result.values.checked()) continue;
    const DiffTensor& before = hashed.inputs[result.values.tensor];
    if (!before.values.checked() || !(before.values.has(TensorValues::kParameter) ||
                                      is_parameter(call.name_of(result.values)))) {
      continue;
    }
    if (thread.weights.empty() || thread.weights.back().step != hashed.step) {
      thread.weights.push_back({hashed.step, {}});
      thread.final_weights = {};
    }
    thread.weights.back().before.add(before.values.summary.hash);
    thread.final_weights.add(result.values.summary.hash);
  }
}

void note_entry(ThreadSurvey& thread, const DiffCall& call) {
  if (thread.entries++ == 0) {
    thread.first_call = call.key;
    thread.first_site = call.site();
  }
  thread.in_order = mix(thread.in_order + call.hash_of_inputs(), call.keys[DiffCall::kExact]);
  thread.in_any_order += mix(call.keys[DiffCall::kExact], 1);
  SiteUse& use = thread.sites[call.site()];
  use = {call.op, use.calls + 1, call.step};
  if (thread.steps.empty() || call.step > thread.steps.back()[1]) {
    thread.steps.push_back({call.step, call.step + 1});
  } else if (call.step == thread.steps.back()[1]) {
    ++thread.steps.back()[1];
  }
}

// `threads` are those of one rank, in the order in which they begin.
void find_roles(std::span<ThreadSurvey> threads) {
  const uint64_t main_process = threads.front().process;
  std::set<uint64_t> run_models;
  uint64_t last_adoption_ns = 0;
  for (const ThreadSurvey& thread : threads) {
    if (thread.runs_model) run_models.insert(thread.process);
    if (thread.process != main_process) continue;
    last_adoption_ns = std::max(last_adoption_ns, thread.last_adoption_ns.value_or(0));
  }
  bool has_feeders = false;
  for (ThreadSurvey& thread : threads) {
    thread.main = thread.process == main_process && thread.number == 0;
    thread.feeds = thread.process != main_process && !run_models.contains(thread.process) &&
                   thread.start_ns < last_adoption_ns;
    has_feeders = has_feeders || thread.feeds;
  }
  // With `pin_memory`, a thread takes the batches as they arrive.
  for (ThreadSurvey& thread : threads) {
    if (has_feeders && !thread.main && !thread.runs_model && thread.last_adoption_ns)
      thread.feeds = true;
  }
}

class Surveyor {
 public:
  explicit Surveyor(const ComparedRun& run) : run_(run) {}

  void see(const Call& call) {
    if (!run_.is_of_rank(call) || runs_on_collective_thread(call)) return;
    ThreadSurvey& thread = thread_of(call);
    note_role(thread, call);
    if (!run_.takes_part(call)) return;
    hashed_.assign(call, run_.basis.values, nullptr);
    note_entry(thread, hashed_);
    note_weights(thread, call, hashed_);
    if (run_.judged.contains(call.key)) count(thread, call);
    note_settings(call);
    found_.has_generated_calls |= call.origin().fusion.has_value();
    if (const auto [row, added] = found_.modules.try_emplace(hashed_.module); added) {
      row->second.module = call.origin().module;
      row->second.phase = call.phase();
    }
  }

  RunSurvey finish(const Reader& reader) {
    std::map<uint64_t, const ProcessSummary*> processes;
    for (const ProcessSummary& process : reader.processes())
      processes[process.info.key()] = &process;
    for (auto& [key, thread] : threads_) {
      if (const auto process = processes.find(thread.process); process != processes.end()) {
        thread.host = process->second->host;
        found_.torch_versions.insert(process->second->torch_version);
        if (const auto& exception = process->second->exception; exception && !found_.exception)
          found_.exception = exception->type;
      }
      found_.threads.push_back(std::move(thread));
    }
    std::vector<ThreadSurvey>& threads = found_.threads;
    std::ranges::stable_sort(threads, {}, [](const ThreadSurvey& thread) {
      return std::tuple(thread.rank, thread.host, thread.start_ns);
    });
    for (auto first = threads.begin(); first != threads.end();) {
      const auto end = std::ranges::upper_bound(threads, first->rank, {}, &ThreadSurvey::rank);
      find_roles({first, end});
      first = end;
    }
    std::erase_if(threads, [](const ThreadSurvey& thread) { return thread.entries == 0; });
    found_.windows = reader.windows();
    found_.trimmed = reader.trimmed();
    found_.warnings = reader.warnings();
    return std::move(found_);
  }

 private:
  ThreadSurvey& thread_of(const Call& call) {
    if (last_ != nullptr && last_->holds(call)) return *last_;
    const auto [found, added] = threads_.try_emplace({call.key.stream, call.thread.number});
    last_ = &found->second;
    if (added) {
      last_->stream = call.key.stream;
      last_->number = call.thread.number;
      last_->rank = call.header().process.rank;
      last_->process = call.process_key();
      last_->start_ns = call.start_ns;
    }
    return *last_;
  }

  void count(ThreadSurvey& thread, const Call& call) {
    thread.judged_calls += hashed_.event ? 0 : 1;
    thread.judged_outputs += hashed_.is_programs_output() ? 1 : 0;
    if (!run_.basis.values || hashed_.event) return;
    for (const TensorValues& values : call.values) {
      found_.checked += values.summarised() ? 1 : 0;
      found_.unchecked += values.checked() ? 0 : 1;
    }
  }

  void note_settings(const Call& call) {
    // A DataLoader gives its workers one thread each.
    if (call.settings != 0 && (last_->runs_model || last_->process == first_process(call)) &&
        std::exchange(settings_, call.settings) != call.settings) {
      found_.settings.insert(call.settings);
    }
    for (uint64_t added = hashed_.devices & ~devices_; added != 0; added &= added - 1) {
      found_.devices.emplace(call.header().device_types[std::countr_zero(added)]);
    }
    devices_ |= hashed_.devices;
  }

  uint64_t first_process(const Call& call) {
    if (!first_process_) first_process_ = call.process_key();
    return *first_process_;
  }

  const ComparedRun& run_;
  RunSurvey found_;
  std::map<std::pair<uint64_t, uint64_t>, ThreadSurvey> threads_;
  ThreadSurvey* last_ = nullptr;
  DiffCall hashed_;
  std::optional<uint64_t> first_process_;
  uint64_t settings_ = 0;
  uint64_t devices_ = 0;
};

}  // namespace

void WeightSample::add(uint64_t hash) {
  const auto end = hashes_.begin() + static_cast<ptrdiff_t>(size_);
  const auto place = std::lower_bound(hashes_.begin(), end, hash);
  if (place == hashes_.end() || (place != end && *place == hash)) return;
  size_ = std::min(size_ + 1, hashes_.size());
  std::shift_right(place, hashes_.begin() + static_cast<ptrdiff_t>(size_), 1);
  *place = hash;
}

size_t WeightSample::shared_with(const WeightSample& other) const {
  const auto theirs = std::span(other.hashes_).first(other.size_);
  return std::ranges::count_if(std::span(hashes_).first(size_), [&](uint64_t hash) {
    return std::ranges::binary_search(theirs, hash);
  });
}

RunSurvey RunSurvey::of(const ComparedRun& run, Progress& progress) {
  Reader reader(run.path);
  if (run.basis.events) reader.include_events();
  Surveyor surveyor(run);
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    surveyor.see(*call);
  }
  return surveyor.finish(reader);
}

}  // namespace torchtap::questions
