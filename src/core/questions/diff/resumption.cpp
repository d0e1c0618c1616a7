#include "core/questions/diff/resumption.h"

#include <map>
#include <ranges>
#include <unordered_set>
#include <vector>

namespace torchtap::questions {
namespace {

using Keys = std::unordered_set<uint64_t>;

struct EarlyCall {
  CallKey key;
  bool recurs = false;  // The other run passes its site in a step after its first.
  bool setup = false;
  std::vector<uint64_t> reads;  // Storages.
  std::vector<uint64_t> writes;
};

struct ThreadStart {
  std::vector<EarlyCall> early;
  bool begun = false;
  Keys needed;  // The storages that it reads once it has begun.
};

bool begins_learning(const Call& call) {
  return !call.setup && (call.nodes != 0 || (call.origin().module && call.grad_enabled() == true));
}

EarlyCall early_call(const DiffCall& call, const Keys& later_sites) {
  EarlyCall early{call.key, later_sites.contains(call.site()), call.setup, {}, {}};
  for (const DiffTensor& input : call.inputs) early.reads.push_back(input.memory.storage);
  for (const DiffTensor& result : call.outputs) {
    if (!call.output && !result.name) early.writes.push_back(result.memory.storage);
  }
  return early;
}

void leave_out(ThreadStart& thread, CallSet& calls) {
  for (const EarlyCall& call : std::views::reverse(thread.early)) {
    // A thread that learns nothing loses only what the other run does in its own setup.
    const bool needed = !thread.begun || std::ranges::any_of(call.writes, [&](uint64_t storage) {
      return thread.needed.contains(storage);
    });
    if (needed && (call.recurs || (!thread.begun && !call.setup))) {
      thread.needed.insert(call.reads.begin(), call.reads.end());
    } else {
      calls.insert(call.key);
    }
  }
}

}  // namespace

CallSet calls_before_resumption(const ComparedRun& run, uint64_t step, const RunSurvey& other,
                                Progress& progress) {
  Keys later_sites;
  for (const ThreadSurvey& thread : other.threads) {
    for (const auto& [site, use] : thread.sites) {
      if (use.last_step != 0 || thread.feeds || step != 0) later_sites.insert(site);
    }
  }
  std::map<uint64_t, ThreadStart> threads;
  Reader reader(run.path);
  reader.include_events();
  NamedMemory names;
  DiffCall hashed;
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    if (call->context.step != step || !run.is_of_rank(*call)) continue;
    names.see(*call);
    ThreadStart& thread = threads[call->key.stream];
    thread.begun = thread.begun || begins_learning(*call);
    if (!run.takes_part(*call)) continue;
    if (!thread.begun) {
      hashed.assign(*call, run.basis.values, &names);
      thread.early.push_back(early_call(hashed, later_sites));
    } else if (call->origin().module || call->nodes != 0) {
      for (const TensorRef& input : call->inputs) thread.needed.insert(storage_key(*call, input));
    }
  }
  CallSet calls;
  for (auto& [stream, thread] : threads) leave_out(thread, calls);
  return calls;
}

}  // namespace torchtap::questions
