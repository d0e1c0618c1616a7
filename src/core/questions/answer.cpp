#include "core/questions/answer.h"

#include "core/model/listing.h"
#include "core/output/json.h"

namespace torchtap::questions {

void CitedCalls::fetch(const std::string& path, Progress& progress) {
  if (wanted_.empty()) return;
  Listing listing(path, {});
  listing.add_calls(wanted_);
  listing.visit(progress, [&](const Entry& entry) {
    if (wanted_.contains(entry.call->key)) found_.try_emplace(entry.call->key, entry);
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

}  // namespace torchtap::questions
