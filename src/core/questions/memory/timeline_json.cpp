#include "core/questions/memory/timeline_json.h"

#include "base/text/strings.h"
#include "core/model/module_path.h"
#include "core/output/source_text.h"
#include "core/reader/tensor_text.h"

namespace torchtap::questions::memory {
namespace {

// For all timelines together. Beyond this, the smallest bands count only in their kinds.
constexpr size_t kMaxBands = 24'000;

using Band = MemoryTimeline::Band;
using Bands = std::vector<std::pair<Band, Share>>;

class TextList {
 public:
  size_t add(const std::string& text) {
    const auto [known, added] = numbers_.try_emplace(text, texts_.size());
    if (added) texts_.push_back(printable(text));
    return known->second;
  }
  const Strings& texts() const { return texts_; }

 private:
  std::map<std::string, size_t> numbers_;
  Strings texts_;
};

std::string band_text(const Band& band) {
  std::string text = shown_path(band.name);
  if (band.shape == nullptr) return text;
  const Strings sizes =
      map_to_vector(band.shape->sizes, [](int64_t size) { return std::to_string(size); });
  return concat(
      {text, text.empty() ? "" : " ", short_dtype(band.shape->dtype), "[", join(sizes, ", "), "]"});
}

void write_track(JsonWriter& json, const MemoryTimeline::Track& track, size_t room,
                 const CitedCalls& calls, TextList& texts) {
  json.open('{');
  const auto kinds = track.by_kind();
  json.key("moments").objects(track.moments, [&](const PoolMoment& moment) {
    const KeptEntry* kept = calls.find(moment.call->key);
    json.key("index").integer_if(kept != nullptr, kept != nullptr ? kept->entry.index : 0);
    json.key("step").integer(moment.call->step);
    json.key("phase").string(phase_name(moment.call->phase));
    json.key("op").integer(texts.add(std::string(moment.call->place->op)));
    json.key("line").integer(texts.add(source_text(moment.call->place->line->origin())));
    json.key("kinds").integers(kinds[&moment - track.moments.data()]);
  });
  Bands bands(track.bands.begin(), track.bands.end());
  std::ranges::stable_sort(bands, std::greater(),
                           [](const auto& band) { return band.second.bytes; });
  bands.resize(std::min(bands.size(), room));
  json.key("bands").array(bands, [&](const auto& entry) {
    const auto& [band, amount] = entry;
    const std::string module = band.module ? shown_path(*band.module) : "";
    json.integers(std::array<uint64_t, 8>{
        band.first, band.last, amount.bytes, amount.count, static_cast<uint64_t>(band.kind),
        texts.add(band_text(band)), texts.add(band.module && module.empty() ? "the root" : module),
        texts.add(band.line != nullptr ? source_text(band.line->origin()) : "")});
  });
  json.close('}');
}

}  // namespace

void write_line(JsonWriter& json, const SourceLine* line) {
  const SourceLine known = line != nullptr ? *line : SourceLine();
  json.key("file").string_if(known.file);
  json.key("line").integer_if(known.file.has_value(), known.line);
  json.key("package_file").string_if(package_file(known.origin()));
  json.key("user_file").string_if(known.user_file);
  json.key("user_line").integer_if(known.user_file.has_value(), known.user_line);
}

void want_calls_of_timelines(const PoolFindings& pool, CitedCalls& calls) {
  if (pool.whole_run == nullptr) return;
  for (const auto* track : {pool.whole_run, pool.peak_step}) {
    for (const PoolMoment& moment : track->moments) calls.want(moment.call->key);
  }
}

void write_timelines(JsonWriter& json, const std::vector<PoolFindings>& pools,
                     const CitedCalls& calls) {
  const auto drawn =
      std::span(pools.begin(), std::ranges::find(pools, nullptr, &PoolFindings::whole_run));
  TextList texts;
  json.open('{');
  json.key("kinds").strings(kMemoryKindNames);
  json.key("devices").objects(drawn, [&](const PoolFindings& pool) {
    write_track(json.key("whole_run"), *pool.whole_run, kMaxBands / 2 / drawn.size(), calls, texts);
    write_track(json.key("peak_step"), *pool.peak_step, kMaxBands / 2 / drawn.size(), calls, texts);
  });
  json.key("texts").strings(texts.texts());
  json.close('}');
}

}  // namespace torchtap::questions::memory
