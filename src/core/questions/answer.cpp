#include "core/questions/answer.h"

#include "base/error.h"
#include "base/text/strings.h"
#include "core/model/listing.h"
#include "core/output/json.h"

namespace torchtap::questions {

void cannot_tell(const std::string& reason) {
  throw TraceError("cannot tell whether the runs differ, because " + reason,
                   TraceError::Kind::kCannotTell);
}

void write_windows(JsonWriter& json, std::string_view windows) {
  json.key("windows").strings(split(windows, ','));
}

void CitedCalls::fetch(const std::string& path, Progress& progress) {
  if (wanted_.empty()) return;
  Listing listing(path, {});
  listing.add_calls(wanted_);
  NamedMemory& names = listing.follow_names();
  listing.visit(progress, [&](const Entry& entry) {
    if (wanted_.contains(entry.call->key)) found_.try_emplace(entry.call->key, entry, names);
    return found_.size() < wanted_.size();
  });
}

const KeptEntry* CitedCalls::find(const std::optional<CallKey>& key) const {
  const auto found = key ? found_.find(*key) : found_.end();
  return found != found_.end() ? &found->second : nullptr;
}

void CitedCalls::write(JsonWriter& json, const std::optional<CallKey>& key, bool briefly) const {
  constexpr size_t kWideCallTensors = 1000;
  const KeptEntry* kept = find(key);
  if (kept == nullptr) return json.null();
  const bool wide = kept->call.inputs.size() + kept->call.outputs.size() > kWideCallTensors;
  write_call(json, kept->entry, wide && (briefly || !written_.insert(kept).second));
}

void CitedCalls::write_views(JsonWriter& json) const {
  std::map<uint64_t, SharedName> views;
  for (const auto& [key, kept] : found_) {
    // The new tensors of a call of another level borrow numbers that later tensors get.
    if (kept.call.at(Level::kOp)) views.insert(kept.views.begin(), kept.views.end());
  }
  json.objects(views, [&](const auto& view) {
    json.key("tensor").integer(view.first);
    json.key("view_of").string(view.second->name);
    json.key("model").integer(view.second->model);
    json.key("shard").boolean(view.second->shard);
  });
}

}  // namespace torchtap::questions
