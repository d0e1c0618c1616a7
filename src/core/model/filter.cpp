#include "core/model/filter.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "base/glob.h"
#include "core/model/module_path.h"

namespace torchtap::model {
namespace {

// Whether `pattern` matches all of `text`, or what follows any `separator` in it.
bool suffix_matches(const std::string& pattern, std::string_view text, char separator) {
  while (!glob_matches(pattern, text)) {
    const size_t cut = text.find(separator);
    if (cut == std::string_view::npos) return false;
    text.remove_prefix(cut + 1);
  }
  return true;
}

bool matches_api(const std::string& pattern, const Origin& origin) {
  if (!origin.api) return false;
  if (pattern.starts_with("F.")) {
    return glob_matches("torch.nn.functional" + pattern.substr(1), *origin.api);
  }
  return suffix_matches(pattern, *origin.api, '.');
}

bool matches_module(const std::string& pattern, const Origin& origin) {
  const auto is_fused_from = [&](const FusedOp& op) {
    return op.module && module_matches(shown_path(pattern), *op.module, std::nullopt);
  };
  if (origin.fusion && std::ranges::any_of(origin.fusion->ops, is_fused_from)) return true;
  if (!origin.module) return false;
  if (module_matches(pattern, *origin.module, origin.module_class)) return true;
  const std::string plain = shown_path(pattern);
  // The pattern `_orig_mod` alone means the compiled model, and not every root.
  return (!plain.empty() || pattern.empty()) &&
         module_matches(plain, shown_path(*origin.module), std::nullopt);
}

bool matches_frame(std::string_view pattern, const StackFrame& frame) {
  if (!frame.file) return false;
  if (const size_t colon = pattern.rfind(':'); colon != std::string_view::npos) {
    uint32_t line = 0;
    if (std::from_chars(pattern.begin() + colon + 1, pattern.end(), line).ptr == pattern.end()) {
      if (line != frame.line) return false;
      pattern = pattern.substr(0, colon);
    }
  }
  if (pattern.starts_with("./")) pattern.remove_prefix(2);
  return suffix_matches(std::string(pattern), *frame.file, '/');
}

bool matches_file(std::string_view pattern, const Origin& origin) {
  const auto is_fused_from = [&](const FusedOp& op) {
    return matches_frame(pattern, op.source) || matches_frame(pattern, op.user);
  };
  return matches_frame(pattern, origin) || matches_frame(pattern, origin.user) ||
         (origin.fusion && std::ranges::any_of(origin.fusion->ops, is_fused_from));
}

}  // namespace

bool name_matches(const std::string& pattern, std::string_view name) {
  return glob_matches(pattern, name) || glob_matches(shown_path(pattern), shown_path(name));
}

bool OriginFilter::matches(const Origin& origin) const {
  const auto any = [&](const std::vector<std::string>& patterns, auto test) {
    return patterns.empty() || std::ranges::any_of(patterns, [&](const std::string& pattern) {
             return test(pattern, origin);
           });
  };
  return any(apis, matches_api) && any(modules, matches_module) && any(files, matches_file) &&
         (skipped_files.empty() || !any(skipped_files, matches_frame));
}

bool OriginFilter::matches_context(const Call& call) const {
  const ProcessInfo& process = call.header().process;
  const Scopes* open = call.context.scopes;
  const auto in_scope = [open](const std::string& pattern) {
    return open != nullptr && std::ranges::any_of(*open, [&](std::string_view name) {
             return glob_matches(pattern, name);
           });
  };
  return call.context.step >= first_step && call.context.step < end_step &&
         phase.value_or(call.phase()) == call.phase() &&
         thread.value_or(call.thread.number) == call.thread.number &&
         pid.value_or(process.pid) == process.pid && rank.value_or(process.rank) == process.rank &&
         (scopes.empty() || std::ranges::any_of(scopes, in_scope));
}

}  // namespace torchtap::model
