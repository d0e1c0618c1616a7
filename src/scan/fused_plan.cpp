#include "scan/fused_plan.h"

#include <algorithm>
#include <cstring>

#include "base/words.h"
#include "scan/elements.h"
#include "scan/fused_kernel.h"
#include "scan/totals.h"
#include "scan/walk.h"

namespace torchtap::scan::fused {
namespace {

static_assert(kMaxAxes == Walk::kMaxRank);
static_assert(sizeof(Launch) <= 4096, "CUDA's limit for a kernel's parameters");

// With fewer packs for each thread, adding up would take much of a block's time.
constexpr uint64_t kMinPacksInBlock = uint64_t{4} * kThreads;
// Rounding up can double the blocks of a job that has several.
constexpr uint64_t kWantedBlocks = kMaxPartials / 2;

uint64_t divide_up(uint64_t number, uint64_t by) { return (number + by - 1) / by; }

}  // namespace

size_t results_for(const StridedView& view) {
  return view.conjugate && real_of(view.element) != view.element ? 2 : 1;
}

std::optional<Summary> read_results(std::span<const Result> results) {
  Sums sums = no_sums();
  for (const Result& result : results) {
    if (result.seal != seal_of(result.sums)) return std::nullopt;
    merge(sums, result.sums);
  }
  Totals totals;
  static_cast<Summary&>(totals) = {sums.hash, sums.nans, sums.positive_infs, sums.negative_infs,
                                   sums.min,  sums.max,  sums.sum,           sums.squares};
  Summary summary = totals.finish();
  summary.weighted_sum = sums.weighted;
  return summary;
}

Planner::Planner(Workspace* workspace) : memos_(kMemos) { launch_.workspace = workspace; }

void Planner::add(const StridedView& view, Result* results, const Options& options) {
  const auto add_job = [&](Parts parts) {
    Walk walk;
    plan_walk(view, parts, walk);
    Job job{};
    job.start = reinterpret_cast<const unsigned char*>(walk.start);
    job.result = results++;
    *job.result = {};
    job.key = walk.key;
    job.encoding = encoding_of(walk.real);
    const uint64_t row = walk.axes[0].size;
    job.packs = walk.count / row * divide_up(row, kPackBytes / job.encoding.bytes);
    job.first_axis = static_cast<uint32_t>(axes_.size());
    job.rank = static_cast<uint32_t>(walk.rank);
    job.negate = walk.negate;
    job.reports = options.reports;
    axes_.insert(axes_.end(), walk.axes.begin(), walk.axes.begin() + job.rank);
    assign_memo(job, options);
    jobs_.push_back(job);
  };
  if (results_for(view) == 1) return add_job(Parts::kAll);
  add_job(Parts::kReal);
  add_job(Parts::kImaginary);
}

// The key is made from the walk, so a reshaped view has the memo of its base.
void Planner::assign_memo(Job& job, const Options& options) {
  job.memo = kNoMemo;
  if (options.contents == 0 || job.packs * kPackBytes < kMinMemoBytes) return;
  const Encoding& encoding = job.encoding;
  uint64_t place = hash_words(std::array<Word, 6>{reinterpret_cast<uintptr_t>(job.start), job.key,
                                                  job.negate, encoding.kind, encoding.bytes,
                                                  static_cast<Word>(encoding.bias)});
  for (const Axis& axis : std::span(axes_).last(job.rank)) {
    place = hash_words(std::array{axis.size, static_cast<Word>(axis.stride_bytes), axis.key_step},
                       place);
  }
  MemoUse& use = memos_[place % kMemos];
  if (use.launch == launch_.number + 1) return;
  const uint64_t key = mix(place, options.contents);
  job.memo = place % kMemos;
  job.reuses = options.may_reuse && use.key == key;
  use = {key, launch_.number + 1};
}

size_t Planner::table_bytes() const {
  if (jobs_.size() <= Launch::kInlineJobs && axes_.size() <= Launch::kInlineAxes) return 0;
  return std::span(jobs_).size_bytes() + std::span(axes_).size_bytes();
}

const Launch& Planner::finish(std::span<std::byte> table, uint64_t suspect_launch) {
  uint64_t packs = 0;
  for (const Job& job : jobs_) packs += job.packs;
  const uint64_t packs_in_block = std::max(kMinPacksInBlock, divide_up(packs, kWantedBlocks));
  uint32_t blocks = 0;
  uint32_t partials = 0;
  for (Job& job : jobs_) {
    job.first_block = blocks;
    job.first_partial = partials;
    job.blocks = static_cast<uint32_t>(divide_up(job.packs, packs_in_block));
    blocks += job.blocks;
    if (job.blocks > 1) partials += job.blocks;
  }

  const bool is_inline = table_bytes() == 0;
  Job* jobs = is_inline ? launch_.inline_jobs : reinterpret_cast<Job*>(table.data());
  Axis* axes = is_inline ? launch_.inline_axes : reinterpret_cast<Axis*>(jobs + jobs_.size());
  std::ranges::copy(jobs_, jobs);
  std::ranges::copy(axes_, axes);
  launch_.jobs = is_inline ? nullptr : jobs;
  launch_.axes = is_inline ? nullptr : axes;
  launch_.job_count = static_cast<uint32_t>(jobs_.size());
  launch_.blocks = blocks;
  launch_.suspect_launch = suspect_launch;
  ++launch_.number;
  jobs_.clear();
  axes_.clear();
  return launch_;
}

void Planner::abandon() {
  jobs_.clear();
  axes_.clear();
  std::ranges::fill(memos_, MemoUse());
}

}  // namespace torchtap::scan::fused
