#include "core/model/memory/block.h"

namespace torchtap::model {

MemoryKind Block::kind_at(uint64_t position, const CallFacts& end) const {
  if (role) return *role;
  const CallFacts& last = freed ? *freed : end;
  // State without a name, such as the history of L-BFGS. A free is noticed only by the next call.
  if (made->phase == Phase::kOptimizer && !seen_late &&
      (last.step > made->step + 1 || (last.step > made->step && !freed))) {
    return MemoryKind::kOptimizerState;
  }
  if (feeds_model && !from_model) return MemoryKind::kInput;
  if (is_saved_at(position)) return MemoryKind::kActivation;
  const uint64_t last_position = (last_use ? last_use : made)->position;
  const bool brief =
      last.period == made->period || (freed && last_position + 1 >= last.position &&
                                      (last_use ? last_use : made)->period == made->period);
  return brief && !seen_late && saved_by == nullptr ? MemoryKind::kTemporary : MemoryKind::kOther;
}

std::optional<Holding> Block::holding_at(const CallFacts& now, const CallFacts& end) const {
  // A local variable outlives its last use by a few calls in any program.
  constexpr uint64_t kMinIdleCalls = 20;
  if (is_saved_at(now.position)) return Holding::kSaved;
  if (!last_use) return std::nullopt;
  const CallFacts& last = freed ? *freed : end;
  // A gradient is idle only if it is left over from an earlier step.
  if (role && !(role == MemoryKind::kGradient && freed && last_use->step < now.step))
    return std::nullopt;

  const bool view_is_last = small_views > 0 || (freed && views_until + 1 >= freed->position);
  if (view_bytes != 0 && view_is_last && now.position > std::max(views_since, last_whole_use)) {
    return Holding::kSmallView;
  }
  if (now.position > last_use->position && last.position >= last_use->position + kMinIdleCalls &&
      kind_at(now.position, end) != MemoryKind::kOptimizerState) {
    return Holding::kUnused;
  }
  return std::nullopt;
}

OptionalText Block::op() const {
  if (seen_late) return std::nullopt;
  return made->compiled && !is_result ? kCompiledRegionName : made->place->op;
}

OptionalText Block::module() const {
  if (!name) return seen_late ? OptionalText() : made->place->module;
  const std::string_view owner = name->owner();
  const size_t dot = owner.rfind('.');
  return owner.substr(0, dot == std::string_view::npos ? 0 : dot);
}

}  // namespace torchtap::model
