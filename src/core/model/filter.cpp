#include "core/model/filter.h"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <string_view>

namespace torchtap::model {
namespace {

// Names can hold brackets and stars of their own.
bool fits(std::string_view pattern, std::string_view text) {
  return pattern == text ||
         ::fnmatch(std::string(pattern).c_str(), std::string(text).c_str(), 0) == 0;
}

bool fits_an_end(std::string_view pattern, std::string_view text, char separator) {
  while (!fits(pattern, text)) {
    const size_t cut = text.find(separator);
    if (cut == std::string_view::npos) return false;
    text.remove_prefix(cut + 1);
  }
  return true;
}

bool fits_api(std::string_view pattern, const Origin& origin) {
  if (!origin.api) return false;
  if (pattern.starts_with("F."))
    return fits("torch.nn.functional" + std::string(pattern.substr(1)), *origin.api);
  return fits_an_end(pattern, *origin.api, '.');
}

bool fits_module(std::string_view pattern, const Origin& origin) {
  if (!origin.module) return false;
  if (origin.module_class && fits(pattern, *origin.module_class)) return true;
  for (std::string_view path = *origin.module; !fits(pattern, path);) {
    const size_t cut = path.rfind('.');
    if (cut == std::string_view::npos) return false;
    path = path.substr(0, cut);
  }
  return true;
}

bool fits_file(std::string_view pattern, const Origin& origin) {
  if (!origin.file) return false;
  if (const size_t colon = pattern.rfind(':'); colon != std::string_view::npos) {
    uint32_t line = 0;
    if (std::from_chars(pattern.begin() + colon + 1, pattern.end(), line).ptr == pattern.end()) {
      if (line != origin.line) return false;
      pattern = pattern.substr(0, colon);
    }
  }
  if (pattern.starts_with("./")) pattern.remove_prefix(2);
  return fits_an_end(pattern, *origin.file, '/');
}

}  // namespace

bool OriginFilter::matches(const Origin& origin) const {
  const auto any = [&](const std::vector<std::string>& patterns, auto test) {
    return patterns.empty() || std::ranges::any_of(patterns, [&](const std::string& pattern) {
             return test(pattern, origin);
           });
  };
  return any(apis, fits_api) && any(modules, fits_module) && any(files, fits_file);
}

bool OriginFilter::matches_context(const Call& call) const {
  const ProcessInfo& process = call.header().process;
  const Scopes* open = call.context.scopes;
  const auto in_scope = [open](const std::string& pattern) {
    return open != nullptr &&
           std::ranges::any_of(*open, [&](std::string_view name) { return fits(pattern, name); });
  };
  return call.context.step >= first_step && call.context.step < end_step &&
         phase.value_or(call.phase()) == call.phase() &&
         thread.value_or(call.thread.number) == call.thread.number &&
         pid.value_or(process.pid) == process.pid && rank.value_or(process.rank) == process.rank &&
         (scopes.empty() || std::ranges::any_of(scopes, in_scope));
}

}  // namespace torchtap::model
