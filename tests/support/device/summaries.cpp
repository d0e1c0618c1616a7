// torchtap's fused kernel, run on this device as any backend may: see docs/accelerators.md.
#include <torch/library.h>

#include <memory>
#include <vector>

#include "registry.h"
#include "scan/fused_kernel.h"
#include "sim.h"

namespace sim {
namespace {

namespace fused = torchtap::scan::fused;

// tests/scan/fused_test.cpp runs blocks of many threads.
struct BlockOfOneThread {
  unsigned index() const { return number; }
  static unsigned thread() { return 0; }
  static unsigned threads() { return 1; }
  static void sync() {}
  static uint32_t count(uint32_t& counter) { return ++counter; }

  unsigned number;
};

// Like a GPU, it reads the table of jobs only when the launch runs.
void run_summaries(fused::Launch launch) {
  const fused::Job* first = launch.jobs != nullptr ? launch.jobs : launch.inline_jobs;
  std::vector<fused::Job> jobs(first, first + launch.job_count);
  for (fused::Job& job : jobs) {
    job.start = static_cast<const unsigned char*>(backing(job.start));
    job.key += is_wrong(kSummaryOperator) ? 1 : 0;
  }
  if (launch.jobs == nullptr) launch.axes = launch.inline_axes;
  launch.jobs = jobs.data();
  launch.workspace = static_cast<fused::Workspace*>(backing(launch.workspace));
  const auto shared = std::make_unique<fused::Shared>();
  for (unsigned block = 0; block < launch.blocks; ++block) {
    fused::run_block(launch, BlockOfOneThread{block}, *shared);
  }
}

void launch_summaries(c10::Device /*device*/, int64_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const fused::Launch planned = *reinterpret_cast<const fused::Launch*>(address);
  launch(kSummaryOperator, [planned] { run_summaries(planned); });
}

}  // namespace

void register_summaries() {
  if (lacks(kSummaryOperator)) return;
  auto* library = new torch::Library(torch::Library::FRAGMENT, "torchtap", {}, __FILE__, __LINE__);
  library->def("launch_summaries(Device device, int launch) -> ()", &launch_summaries);
}

}  // namespace sim
