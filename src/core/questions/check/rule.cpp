#include "core/questions/check/rule.h"

namespace torchtap::questions::check {

CheckedRun::CheckedRun(const std::string& from) : path(from), reader(from) {
  reader.include_events();
  for (const ProcessSummary& process : reader.processes()) {
    if (process.info.rank >= 0) ++processes_with_rank;
    if (process.exception)
      failed.push_back({process.info.key(), process.info.rank, *process.exception});
  }
}

void CheckedRun::follow_memory() {
  reader.include_memory();
  memory_pass_.emplace(memory_);
}

memory::MemoryFindings& CheckedRun::memory_findings() {
  if (memory_pass_) memory_pass_->finish(reader);
  memory_pass_.reset();
  return memory_;
}

const FailedProcess* CheckedRun::failure_of(uint64_t process) const {
  const auto found = std::ranges::find(failed, process, &FailedProcess::key);
  return found != failed.end() ? &*found : nullptr;
}

const FailedProcess* CheckedRun::ended_by(const Call& call) const {
  if (!call.failed() || !call.error) return nullptr;
  const std::string_view message = call.error->message;
  const std::string_view first_line = message.substr(0, message.find('\n'));
  const FailedProcess* ended = nullptr;
  for (const FailedProcess& process : failed) {
    const bool own = process.key == call.process_key();
    const bool same = first_line.empty() ? own && process.exception.type == call.error->type
                                         : has_part(process.exception.message, first_line);
    if (own) return same ? &process : nullptr;
    if (same && ended == nullptr) ended = &process;
  }
  return ended;
}

}  // namespace torchtap::questions::check
