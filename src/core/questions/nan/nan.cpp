#include "core/questions/nan/nan.h"

#include "base/error.h"
#include "base/escape.h"
#include "core/questions/nan/verdict.h"

namespace torchtap::questions {

NanFindings find_nan(const std::string& path, Progress& progress) {
  Reader reader(path);
  if (!reader.has_values()) {
    throw TraceError(in_quotes(path) + " holds no values; record it with `torchtap run --values`");
  }
  reader.include_events();
  NanFindings found;
  NanSearch search(reader.trimmed());
  if (reader.processes().size() > 1) search.expect_several_processes();
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    search.read(*call);
    if (call->is_event()) continue;
    for (const TensorValues& values : call->values)
      ++(values.checked() ? found.checked : found.unchecked);
  }
  for (const ProcessSummary& process : reader.processes()) {
    if (process.exception) search.died(process.info.key());
  }
  found.warnings = reader.warnings();
  judge_harms(search, found);
  return found;
}

}  // namespace torchtap::questions
