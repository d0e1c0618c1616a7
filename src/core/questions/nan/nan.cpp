#include "core/questions/nan/nan.h"

#include "base/error.h"
#include "base/escape.h"
#include "core/model/kernels.h"
#include "core/questions/nan/pass.h"
#include "core/questions/nan/verdict.h"

namespace torchtap::questions {

NanPass::NanPass(const Reader& reader) : reader_(reader), search_(reader.trimmed()) {
  if (reader.processes().size() > 1) search_.expect_several_processes();
}

void NanPass::read(const Call& call) {
  search_.read(call);
  if (call.is_event()) return;
  for (const TensorValues& values : call.values)
    ++(values.checked() ? found_.checked : found_.unchecked);
}

NanFindings NanPass::finish() {
  for (const ProcessSummary& process : reader_.processes()) {
    if (process.exception) search_.died(process.info.key());
  }
  found_.warnings = reader_.warnings();
  judge_harms(search_, found_);
  return std::move(found_);
}

Call origin_part(const Call& origin, const NanFinding& finding) {
  const KernelParts parts(origin);
  return finding.part && *finding.part < parts.size() ? parts.as_call(*finding.part) : origin;
}

NanFindings find_nan(const std::string& path, Progress& progress) {
  Reader reader(path);
  if (!reader.has_values()) {
    throw TraceError(in_quotes(path) + " holds no values; record it with `torchtap run --values`");
  }
  reader.include_events();
  NanPass pass(reader);
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    pass.read(*call);
  }
  return pass.finish();
}

}  // namespace torchtap::questions
