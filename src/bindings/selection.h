// The filters of a listing, as Python gives them.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <vector>

#include "bindings/bindings.h"
#include "core/model/listing.h"

namespace torchtap::bindings {

template <typename T>
std::optional<T> option(const nanobind::dict& options, const char* name) {
  if (!options.contains(name) || options[name].is_none()) return std::nullopt;
  return nanobind::cast<T>(options[name]);
}

inline std::vector<std::string> to_strings(const std::vector<nanobind::bytes>& texts) {
  std::vector<std::string> strings;
  strings.reserve(texts.size());
  for (const nanobind::bytes& text : texts) strings.push_back(to_string(text));
  return strings;
}

inline std::vector<std::string> patterns(const nanobind::dict& options, const char* name) {
  return to_strings(
      option<std::vector<nanobind::bytes>>(options, name).value_or(std::vector<nanobind::bytes>()));
}

// The keys are those that python/torchtap/_reading/selection.py gives.
inline Selection select(const std::vector<std::string>& paths, Level level,
                        const nanobind::dict& options) {
  Selection selection;
  selection.level = level;
  selection.patterns = patterns(options, "op");
  selection.start = option<uint64_t>(options, "start").value_or(0);
  selection.stop = option<uint64_t>(options, "stop").value_or(UINT64_MAX);
  selection.compiling = option<bool>(options, "compiling").value_or(false);
  selection.only_events = option<bool>(options, "only_events").value_or(false);
  selection.events = selection.only_events || option<bool>(options, "events").value_or(false);
  selection.tensors = patterns(options, "tensor");
  OriginFilter& filter = selection.origin;
  filter.apis = patterns(options, "api");
  filter.modules = patterns(options, "module");
  filter.files = patterns(options, "file");
  filter.skipped_files = patterns(options, "skipped_file");
  filter.scopes = patterns(options, "scope");
  filter.phase = option<Phase>(options, "phase");
  filter.first_step = option<uint64_t>(options, "first_step").value_or(0);
  filter.end_step = option<uint64_t>(options, "end_step").value_or(UINT64_MAX);
  filter.thread = option<uint64_t>(options, "thread");
  filter.pid = option<int64_t>(options, "pid");
  filter.rank = option<int64_t>(options, "rank");
  if (const auto tail = option<size_t>(options, "tail")) {
    Progress progress = progress_to(nanobind::none());
    selection.start = start_of_tail(paths, selection, *tail, progress);
    selection.limit = *tail;  // The trace may be growing.
  }
  return selection;
}

}  // namespace torchtap::bindings
