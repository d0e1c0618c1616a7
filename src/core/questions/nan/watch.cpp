#include "core/questions/nan/watch.h"

#include "core/questions/nan/verdict.h"

namespace torchtap::questions {

bool NanWatch::must_stop() {
  Reader reader(path_, [this](uint64_t stream) { return bookmarks_[stream].segment; });
  reader.include_events();
  if (!search_) search_ = std::make_unique<NanSearch>(reader.trimmed());
  if (reader.processes().size() > 1) search_->expect_several_processes();
  const auto read_before = bookmarks_;
  while (const Call* call = reader.next()) {
    const auto started =
        static_cast<uint64_t>(call->header().process.start_unix_ns - reader.start_unix_ns());
    const uint64_t end_ns = call->start_ns + call->duration_ns - started;
    if (!call->finished() || end_ns <= read_before.at(call->key.stream).end_ns) continue;
    search_->read(*call);
    bookmarks_[call->key.stream] = {call->header().sequence, end_ns};
  }
  return has_ruined_training(*search_);
}

}  // namespace torchtap::questions
