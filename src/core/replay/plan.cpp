#include "core/replay/plan.h"

#include <algorithm>

namespace torchtap::replay {

void Plan::note(const Access& access) {
  storages_[access.storage].last_use = size();
  if (prunes_) accesses_.push_back(access);
}

void Plan::add(const Step& step) {
  if (prunes_) first_accesses_.push_back(accesses_.size());
  const bool runs = step.kind == Step::Kind::kRun;
  if (step.kind != Step::Kind::kView) {
    for (const auto& [operand, is_read, is_written, values] : step.inputs) {
      if (operand && is_read) note({{operand->storage, operand->footprint}, runs});
    }
  }
  for (const Step::Product& product : step.products) {
    const Operand& operand = product.operand;
    const bool whole = !product.is_partial() && operand.footprint.gaps == 0;
    note({{operand.storage, operand.footprint}, false, true, whole && runs});
    if (!runs) continue;
    uint64_t& bytes = storages_[operand.storage].bytes;
    // Only a result can be new, or have been resized. The size of an argument has been declared.
    if (product.result) bytes = std::max(bytes, operand.footprint.end);
  }
  for (const StoredPiece& piece : step.call.stored) {
    StorageFacts& facts = storages_[step.key_of(piece)];
    facts.bytes = std::max(facts.bytes, piece.storage_bytes);
    facts.misalignment = piece.misalignment;
    note({{step.key_of(piece), piece.footprint}, false, true, piece.footprint.gaps == 0});
  }
  if (step.draws()) {
    const bool continues = step.call.replay.random_state.place == Blob::Place::kNone;
    note({{step.generator_key(), kGeneratorState}, continues, true, true});
  }
  needed_.push_back(true);
}

// Goes backwards with the set of bytes whose producer has yet to be found.
void Plan::prune(size_t steps, std::span<const StoragePart> wanted) {
  first_accesses_.push_back(accesses_.size());
  needed_.assign(std::min(steps, size()), false);
  for (auto& [key, facts] : storages_) facts.last_use = 0;
  std::unordered_map<uint64_t, KnownBytes> open;
  const auto want = [&](const StoragePart& part) {
    open.try_emplace(part.storage, 0).first->second.add({part.footprint.begin, part.footprint.end});
  };
  for (const StoragePart& part : wanted) {
    want(part);
    storages_[part.storage].last_use = SIZE_MAX;
  }
  for (size_t position = size(); position-- > 0;) {
    const std::span accesses(accesses_.data() + first_accesses_[position],
                             accesses_.data() + first_accesses_[position + 1]);
    const auto is_wanted = [&](const Access& access) {
      const auto found = open.find(access.storage);
      return access.writes && found != open.end() && found->second.overlaps(access.footprint);
    };
    if (std::ranges::none_of(accesses, is_wanted)) continue;
    needed_[position] = true;
    for (const Access& access : accesses) {
      if (access.replaces && is_wanted(access)) open.at(access.storage).remove(access.footprint);
      size_t& last_use = storages_[access.storage].last_use;
      last_use = std::max(last_use, position);
    }
    for (const Access& access : accesses) {
      if (access.reads) want(access);
    }
  }
  accesses_ = {};
  first_accesses_ = {};
}

Plan::StorageFacts Plan::facts_of(uint64_t storage) const {
  const auto found = storages_.find(storage);
  return found != storages_.end() ? found->second : StorageFacts();
}

Plan plan_of(const StepSource& source, Progress& progress,
             const std::function<void(const Step&)>& see) {
  Plan plan;
  progress.begin_pass(0, 0);
  source.read(progress, [&](const Step& step, size_t /*position*/) {
    plan.add(step);
    if (see) see(step);
    return true;
  });
  progress.begin_pass(0, 1);
  return plan;
}

}  // namespace torchtap::replay
