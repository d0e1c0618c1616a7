// The first pass over a trace's memory: for each pool its peak, its failures, and the moments that
// a timeline shows. It yields the Openings for a second pass.
#pragma once

#include "core/model/memory/ledger.h"

namespace torchtap::model {

// Keeps the highest moment of each of at most `2 * count` equal stretches of calls.
class MomentSampler {
 public:
  void add(const PoolMoment& moment, size_t count);
  std::vector<PoolMoment>& moments() { return moments_; }
  const std::vector<PoolMoment>& moments() const { return moments_; }

 private:
  std::vector<PoolMoment> moments_;
  uint64_t stride_ = 1;
  uint64_t room_ = 0;  // How many more calls the last stretch takes.
};

struct FailedAllocation {
  PoolMoment moment;
  std::optional<uint64_t> request;
  uint64_t count = 0;   // Of the pool's failures. The rest describes the last.
  bool killed = false;  // No allocation failed, but the process ended abruptly as memory climbed.
  bool fatal = false;   // The process has ended with it.
};

struct PoolSurvey {
  ProcessInfo process;
  std::string device;
  bool is_cpu = false;
  bool has_statistics = false;
  bool runs_model = false;
  bool cut_short = false;  // Its process has raised, is gone, or is still running.
  bool killed = false;     // Its process is gone, and has not closed its recording.
  PoolMoment peak;         // Without a call if no call has followed any of its events.
  PoolMoment last;
  std::optional<FailedAllocation> failure;
  MomentSampler whole_run;
  MomentSampler peak_step;
};

class MemorySurvey final : public MemoryObserver {
 public:
  explicit MemorySurvey(size_t samples = 0) : samples_(samples) {}

  void on_moment(const MemoryPool& pool, const PoolMoment& moment, const Call& call) override;
  void on_span_end(BlockTable& process) override;

  // Call it after the pass.
  void conclude(const Reader& reader);

  const std::vector<PoolSurvey>& pools() const { return pools_; }
  const Openings& openings() const { return openings_; }
  // The indices of the pools that have a peak. Those that have failed come first, then devices,
  // then processes with a model, and then larger peaks.
  std::vector<size_t> ranked() const;

 private:
  // Its amounts lack the opening.
  struct Span {
    PoolSurvey found;
    MomentSampler step;
    uint64_t partial_step = kNever;  // The first, if --max-size may have dropped its start.
    uint64_t last_request = 0;
    bool waits = false;  // Its last call is a collective that has not ended.
    uint64_t failed_until_ns = 0;
  };

  Span& span_of(const MemoryPool& pool);
  void sample(Span& span, const PoolMoment& moment) const;
  void conclude_end(size_t index, const ProcessSummary& process, bool running);

  size_t samples_;
  std::vector<Span> spans_;
  std::vector<PoolSurvey> pools_;
  Openings openings_;
};

// Throws TraceError unless the trace has memory events, or no call at all.
void require_memory(const Reader& reader);

}  // namespace torchtap::model
