#include "core/model/memory/survey.h"

#include <charconv>

#include "base/error.h"
#include "base/text/strings.h"
#include "format/marks.h"

namespace torchtap::model {
namespace {

bool is_out_of_memory(std::string_view type) { return type.ends_with("OutOfMemoryError"); }

// A device's allocator tells the request only in its error: "Tried to allocate 20.00 MiB."
std::optional<uint64_t> request_in(const std::string& message) {
  constexpr std::string_view kPhrase = "ried to allocate ";
  const size_t start = message.find(kPhrase);
  if (start == std::string::npos) return std::nullopt;
  const char* const last = message.data() + message.size();
  double amount = 0;
  const auto [end, error] = std::from_chars(message.data() + start + kPhrase.size(), last, amount);
  for (const std::string_view unit : {" bytes", " KiB", " MiB", " GiB", " TiB"}) {
    if (error == std::errc() && std::string_view(end, last).starts_with(unit) && amount >= 0 &&
        amount < 0x1p63) {
      return static_cast<uint64_t>(amount);
    }
    amount *= 1024;
  }
  return std::nullopt;
}

// The device that a call has failed on: the one that it names, else the last one of its tensors.
// None if it has only the CPU's.
std::optional<uint64_t> device_asked_by(const Call& call) {
  std::optional<DeviceCode> device;
  for (ValueReader reader(call.arguments->values); !reader.done();) {
    const Value value = reader.value();
    if (value.tag != Tag::kDevice && value.tag != Tag::kTensor) continue;
    const DeviceCode code =
        value.tag == Tag::kDevice ? DeviceCode::unpack(value.operand) : value.tensor().device;
    if (code.type != 0) device = code;
  }
  return device && device->index >= 0 ? std::optional(device->pack()) : std::nullopt;
}

// Where the device is not told, it is taken to be the fullest.
bool is_failed_device(const MemoryPool& pool, const Call& call) {
  if (pool.is_cpu()) return false;
  if (const auto device = device_asked_by(call)) return device == pool.device;
  return std::ranges::none_of(pool.process->pools, [&](const MemoryPool& other) {
    return !other.is_cpu() && other.in_blocks > pool.in_blocks;
  });
}

}  // namespace

void MomentSampler::add(const PoolMoment& moment, size_t count) {
  if (room_ == 0) {
    if (moments_.size() == 2 * count) {
      for (size_t index = 0; index < count; ++index) {
        moments_[index] =
            std::ranges::max(moments_[2 * index], moments_[2 * index + 1], {}, &PoolMoment::bytes);
      }
      moments_.resize(count);
      stride_ *= 2;
    }
    moments_.push_back(moment);
    room_ = stride_;
  } else if (moment.bytes > moments_.back().bytes) {
    moments_.back() = moment;
  }
  --room_;
}

MemorySurvey::Span& MemorySurvey::span_of(const MemoryPool& pool) {
  if (pool.index >= spans_.size()) {
    spans_.resize(pool.index + 1);
    pools_.resize(pool.index + 1);
    openings_.resize(pool.index + 1);
  }
  return spans_[pool.index];
}

void MemorySurvey::on_moment(const MemoryPool& pool, const PoolMoment& moment, const Call& call) {
  Span& span = span_of(pool);
  PoolSurvey& found = span.found;
  if (samples_ != 0 && call.at(Level::kOp)) sample(span, moment);
  if (!found.peak.call) {
    span.partial_step = call.header().sequence != 0 ? call.context.step : kNever;
    found.peak = moment;
  }
  // Of two equal peaks, the one in a whole step tells more.
  const uint64_t step = found.peak.call->step;
  if (moment.bytes > found.peak.bytes ||
      (moment.bytes == found.peak.bytes && step == span.partial_step && call.context.step > step)) {
    found.peak = moment;
  }
  // The calls that never ended come innermost first.
  if ((!found.last.call || found.last.call->finished) && (pool.highest || call.at(Level::kOp))) {
    found.last = moment;
    span.last_request = pool.highest && !call.finished() ? pool.request : 0;
  }
  span.waits |= !call.finished() && call.op().has(kOperatorCollective);

  // An exception also leaves the calls around the one that has failed, which began before it.
  const bool raised = call.failed() && is_out_of_memory(call.error->type) &&
                      call.start_ns >= span.failed_until_ns && is_failed_device(pool, call);
  if (!pool.failure && !raised) return;
  span.failed_until_ns = moment.call->end_ns;
  PoolMoment failed = pool.failure.value_or(pool.moment(pool.process->tick));
  failed.call = moment.call;
  found.failure = {failed, pool.failure ? pool.request : request_in(call.error->message),
                   found.failure ? found.failure->count + 1 : 1};
}

void MemorySurvey::sample(Span& span, const PoolMoment& moment) const {
  PoolSurvey& found = span.found;
  if (!span.step.moments().empty() && span.step.moments()[0].call->step < moment.call->step) {
    if (found.peak.call->step == span.step.moments()[0].call->step) found.peak_step = span.step;
    span.step = {};
  }
  span.step.add(moment, samples_);
  found.whole_run.add(moment, samples_);
}

void MemorySurvey::on_span_end(BlockTable& process) {
  for (const MemoryPool& pool : process.pools) {
    Span& span = span_of(pool);
    openings_[pool.index].push_back(pool.existing);
    PoolSurvey found = std::exchange(span.found, {});
    MomentSampler step = std::exchange(span.step, {});
    if (!found.peak.call) continue;
    if (!step.moments().empty() && step.moments()[0].call->step == found.peak.call->step) {
      found.peak_step = std::move(step);
    }
    const auto settle = [&](PoolMoment& moment) {
      moment.bytes = std::max(moment.bytes + pool.existing, pool.opening) - pool.opening;
    };
    settle(found.peak);
    settle(found.last);
    std::ranges::for_each(found.peak_step.moments(), settle);

    PoolSurvey& all = pools_[pool.index];
    all.process = process.info;
    all.device = pool.name;
    all.is_cpu = pool.is_cpu();
    all.has_statistics |= pool.reserved.has_value();
    all.runs_model = process.runs_model;
    if (found.last.call) all.last = found.last;
    if (!all.peak.call || found.peak.bytes > all.peak.bytes) {
      all.peak = found.peak;
      all.peak_step = std::move(found.peak_step);
    }
    for (PoolMoment& moment : found.whole_run.moments()) {
      settle(moment);
      all.whole_run.add(moment, samples_);
    }
    if (found.failure) {
      settle(found.failure->moment);
      if (all.failure) found.failure->count += all.failure->count;
      all.failure = found.failure;
    }
  }
}

void MemorySurvey::conclude(const Reader& reader) {
  std::vector<ProcessId> running;
  const ProcessId observer = ProcessId::current();
  for (const std::string& path : reader.paths()) {
    for (const Mark& mark : read_marks(path)) {
      if (mark.process && mark.liveness(observer) == Liveness::kRunning)
        running.push_back(*mark.process);
    }
  }
  std::unordered_map<uint64_t, const ProcessSummary*> processes;
  for (const ProcessSummary& process : reader.processes()) processes[process.info.key()] = &process;
  for (size_t index = 0; index < pools_.size(); ++index) {
    const ProcessInfo& info = pools_[index].process;
    const auto process = processes.find(info.key());
    if (!pools_[index].last.call || process == processes.end()) continue;
    conclude_end(index, *process->second, std::ranges::any_of(running, [&](const ProcessId& id) {
                   return id.pid == info.pid && id.host == info.host.view();
                 }));
  }
}

void MemorySurvey::conclude_end(size_t index, const ProcessSummary& process, bool running) {
  PoolSurvey& pool = pools_[index];
  pool.cut_short = process.exception || !process.closed;
  if (const std::optional<ProcessException>& exception = process.exception) {
    const bool on_device = is_out_of_memory(exception->type);
    if (pool.is_cpu ? !has_part(exception->message, "allocate") || on_device : !on_device) return;
    const auto competes = [&](const PoolSurvey& other) {
      return other.process.key() == pool.process.key() && !other.is_cpu &&
             (other.failure || other.last.bytes > pool.last.bytes);
    };
    // Inductor's code and storages allocate outside any call.
    if (!pool.failure && on_device && std::ranges::none_of(pools_, competes)) {
      pool.failure = {pool.last, request_in(exception->message), 1};
    }
    if (pool.failure) pool.failure->fatal = true;
    return;
  }
  // A DataLoader's workers are killed in their parent's wake.
  const bool is_helper =
      !pool.runs_model && std::ranges::any_of(pools_, [&](const PoolSurvey& other) {
        return other.is_cpu && other.peak.bytes > pool.peak.bytes;
      });
  pool.killed = !process.closed && !running && pool.is_cpu && !is_helper && !spans_[index].waits;
  // A steady run has its peak in one of the first two steps.
  const uint64_t step = pool.peak.call->step;
  const bool climbs = step + 1 >= pool.last.call->step &&
                      (step > 1 || pool.last.bytes >= pool.peak.bytes - pool.peak.bytes / 10);
  if (!pool.killed || !climbs) return;
  const uint64_t request = spans_[index].last_request;
  pool.failure = {pool.last, request != 0 ? std::optional(request) : std::nullopt, 1, true, true};
}

std::vector<size_t> MemorySurvey::ranked() const {
  std::vector<size_t> indices;
  for (size_t index = 0; index < pools_.size(); ++index) {
    if (pools_[index].peak.call) indices.push_back(index);
  }
  std::ranges::stable_sort(indices, std::greater(), [this](size_t index) {
    const PoolSurvey& pool = pools_[index];
    return std::tuple(pool.failure && pool.failure->fatal, !pool.is_cpu, pool.runs_model,
                      pool.peak.bytes, -std::max<int64_t>(pool.process.rank, -1));
  });
  return indices;
}

void require_memory(const Reader& reader) {
  if (reader.processes().empty() || reader.any_recorded(kRecordedMemory)) return;
  throw TraceError(
      "the trace holds no allocations; record the program again with `torchtap run --memory`, or "
      "`record(memory=True)`");
}

}  // namespace torchtap::model
