#include "core/questions/diff/call_source.h"

namespace torchtap::questions {
namespace {

auto by_identity(const Threads& threads) {
  std::map<std::pair<uint64_t, uint64_t>, const ThreadSurvey*> found;
  for (const ThreadSurvey* thread : threads) found[{thread->stream, thread->number}] = thread;
  return found;
}

}  // namespace

CallSource::CallSource(const ComparedRun& run, const Threads& threads, bool with_memory,
                       Progress& progress)
    : run_(run),
      threads_(by_identity(threads)),
      reader_(run.path,
              [this](uint64_t stream) {
                const auto found = threads_.lower_bound({stream, 0});
                return found != threads_.end() && found->first.first == stream
                           ? std::optional<uint64_t>(0)
                           : std::nullopt;
              }),
      progress_(progress) {
  if (run.basis.events) reader_.include_events();
  if (with_memory) names_.emplace();
}

bool CallSource::next(DiffCall& call) {
  while (const Call* read = reader_.next()) {
    progress_.tick(reader_);
    if (names_) names_->see(*read);
    if (!run_.takes_part(*read)) continue;
    if (thread_ == nullptr || !thread_->holds(*read)) {
      const auto found = threads_.find({read->key.stream, read->thread.number});
      if (found == threads_.end()) continue;
      thread_ = found->second;
    }
    call_ = read;
    call.assign(*read, run_.basis.values, names_ ? &*names_ : nullptr);
    call.step -= static_cast<uint64_t>(run_.step_offset);
    call.feeds = thread_->feeds;
    return true;
  }
  return false;
}

}  // namespace torchtap::questions
