#include "core/questions/diff/replicas.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "core/questions/diff/call_source.h"

namespace torchtap::questions {
namespace {

struct Sighting {
  DiffTensor tensor;
  CallKey call;
  uint64_t step = 0;
  uint64_t time_ns = 0;
};

struct Parameter {
  std::optional<Sighting> read;     // The first of the latest step that has read it.
  std::optional<Sighting> source;   // The last write before that read.
  std::optional<Sighting> written;  // The last since.
};

// By the order in which their models appear, and by name.
using Parameters = std::map<std::pair<size_t, std::string>, Parameter>;

class Replica {
 public:
  Replica(const ComparedRun& run, const Threads& threads, Progress& progress)
      : source_(run, threads, true, progress), more_(source_.next(call_)) {}

  std::optional<uint64_t> next_step() const {
    return more_ ? std::optional(call_.step) : std::nullopt;
  }

  void read_step() {
    for (const uint64_t step = call_.step; more_ && call_.step <= step;
         more_ = source_.next(call_)) {
      if (call_.setup || call_.event) continue;
      for (const DiffTensor& input : call_.inputs) {
        // A broadcast reads the parameters that it is about to make equal.
        Parameter* parameter = input.values.checked() && !call_.collective ? find(input) : nullptr;
        if (parameter == nullptr || (parameter->read && parameter->read->step == step)) continue;
        parameter->read = {input, call_.key, step, call_.time_ns};
        if (parameter->written) parameter->source = std::exchange(parameter->written, {});
      }
      for (const DiffTensor& result : call_.outputs) {
        if (Parameter* parameter = result.written ? find(result) : nullptr)
          parameter->written = {result, call_.key, step, call_.time_ns};
      }
    }
  }

  const Parameters& parameters() const { return parameters_; }

 private:
  Parameter* find(const DiffTensor& tensor) {
    if (!tensor.name || tensor.name->kind != TensorKind::kParameter || tensor.name->shard)
      return nullptr;
    const size_t model = models_.try_emplace(tensor.name->model, models_.size()).first->second;
    return &parameters_[{model, tensor.name->name}];
  }

  CallSource source_;
  DiffCall call_;
  bool more_;
  std::map<uint64_t, size_t> models_;
  Parameters parameters_;
};

class ReplicaComparison {
 public:
  ReplicaComparison(Replica& a, Replica& b, const Comparer& comparer)
      : a_(a), b_(b), comparer_(comparer) {}

  ReplicaFindings run() {
    while (!found_.difference) {
      const std::optional<uint64_t> in_a = a_.next_step();
      const std::optional<uint64_t> in_b = b_.next_step();
      if (!in_a || !in_b) break;
      if (*in_a <= *in_b) a_.read_step();
      if (*in_b <= *in_a) b_.read_step();
      if (*in_a == *in_b) compare_reads(*in_b);
    }
    if (!found_.difference) compare_last_writes();
    found_.parameters = compared_.size();
    return std::move(found_);
  }

 private:
  template <typename Visit>
  void for_each_in_both(const Visit& visit) {
    for (const auto& [name, b] : b_.parameters()) {
      if (const auto a = a_.parameters().find(name); a != a_.parameters().end())
        visit(a->second, b);
    }
  }

  static bool can_compare(const std::optional<Sighting>& a, const std::optional<Sighting>& b) {
    return a && b && a->step == b->step && a->tensor.shape == b->tensor.shape &&
           Comparer::comparable(a->tensor, b->tensor);
  }

  void compare_reads(uint64_t step) {
    bool any = false;
    for_each_in_both([&](const Parameter& a, const Parameter& b) {
      if (!can_compare(a.read, b.read) || b.read->step != step) return;
      any = true;
      const bool first_time = compared_.insert(&b).second;
      if (comparer_.same(a.read->tensor, b.read->tensor)) return;
      const bool updated = !first_time && a.source && b.source;
      differ(updated ? *a.source : *a.read, updated ? *b.source : *b.read, step, first_time);
    });
    found_.steps += any ? 1 : 0;
  }

  void compare_last_writes() {
    for_each_in_both([&](const Parameter& a, const Parameter& b) {
      // An optimizer can update each rank's own part under the name of the whole.
      if (can_compare(a.written, b.written) && b.read &&
          b.read->tensor.values.count == b.written->tensor.values.count &&
          !comparer_.same(a.written->tensor, b.written->tensor)) {
        differ(*a.written, *b.written, b.written->step + 1, false);
      }
    });
  }

  void differ(const Sighting& a, const Sighting& b, uint64_t step, bool from_start) {
    ++found_.differing;
    if (found_.difference && found_.difference->time_ns <= b.time_ns) return;
    found_.step = step;
    found_.from_start = from_start;
    Difference& difference = found_.difference.emplace(
        Difference{DifferenceKind::kReplicas, {1, b.call}, {a.call, b.call}});
    difference.time_ns = b.time_ns;
    difference.name = b.tensor.name;
  }

  Replica& a_;
  Replica& b_;
  const Comparer& comparer_;
  ReplicaFindings found_;
  std::set<const Parameter*> compared_;
};

// The threads that run a model.
std::map<int64_t, Threads> by_rank(const RunSurvey& run) {
  std::map<int64_t, Threads> ranks;
  for (const ThreadSurvey& thread : run.threads) {
    if (thread.runs_model && thread.rank >= 0) ranks[thread.rank].push_back(&thread);
  }
  return ranks;
}

}  // namespace

std::optional<ReplicaFindings> compare_replicas(const ComparedRuns& runs, const RunSurveys& surveys,
                                                const Comparer& comparer, Progress& progress) {
  const std::map<int64_t, Threads> in_a = by_rank(surveys[0]);
  if (in_a.empty()) return std::nullopt;
  const auto& [lowest, reference] = *in_a.begin();
  std::optional<ReplicaFindings> kept;
  uint64_t ranks = 1;
  for (const auto& [rank, threads] : by_rank(surveys[1])) {
    if (rank == lowest) continue;
    Replica a(runs[0], reference, progress);
    Replica b(runs[1], threads, progress);
    ReplicaFindings found = ReplicaComparison(a, b, comparer).run();
    // Another stage of a pipeline has other parameters.
    if (found.parameters == 0) continue;
    ++ranks;
    found.ranks = {lowest, rank};
    if (!kept || (found.difference && (!kept->difference || found.step < kept->step)))
      kept = std::move(found);
  }
  if (kept) kept->compared_ranks = ranks;
  return kept;
}

}  // namespace torchtap::questions
