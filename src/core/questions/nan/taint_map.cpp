#include "core/questions/nan/taint_map.h"

#include <algorithm>
#include <tuple>

namespace torchtap::questions {

void TaintMap::erase_scattered(const Memory& memory) {
  std::vector<Scattered>* writes = scattered_in(memory.storage);
  if (writes == nullptr) return;
  std::erase_if(*writes, [&](const Scattered& old) { return memory.region.covers(old.region); });
  if (writes->empty()) scattered_.erase(memory.storage);
}

void TaintMap::write(const Memory& memory, Taints taints) {
  erase_scattered(memory);
  taints.worst() != 0 ? whole_.write(memory, taints) : whole_.overwrite(memory);
}

void TaintMap::scatter(const TouchedMemory& part, Taints taints, bool overwrites) {
  const Memory& memory = part.memory;
  if (part.exact) write(memory, {});
  if (taints.worst() != 0) {
    std::vector<Scattered>& writes = scattered_[memory.storage];
    if (writes.size() == kMaxVersionsOfStorage) {
      // The oldest writes stay apart, since the first NaN is usually the cause of the others.
      Scattered& last = writes.back();
      last.region.extend_over(memory.region);
      last.exact = false;
      if (last.taints.nan == 0) last.taints.nan = taints.nan;
      if (last.taints.inf == 0) last.taints.inf = taints.inf;
    } else {
      writes.push_back({memory.region, taints, part.exact});
      scattered_.count_growth();
    }
  } else if (overwrites) {
    const auto doubt = [&](const Taints& old) {
      for (const Taint taint : {old.nan, old.inf}) doubted_[mix(memory.storage, taint)] = true;
      return false;
    };
    whole_.latest(memory, doubt);
    if (const std::vector<Scattered>* writes = scattered_in(memory.storage)) {
      for (const Scattered& old : *writes) {
        if (old.region.overlaps(memory.region)) doubt(old.taints);
      }
    }
  }
}

void TaintMap::forget_uninitialised(uint64_t storage) {
  whole_.erase_if(storage, [this](const Taints& taints) {
    return ledger_.cause(taints.worst()) == NanCause::kUninitialised;
  });
}

// Accidental Infs go before masks.
Taints TaintMap::latest_whole(const Memory& memory, const TensorValues& values) {
  const bool has_nans = values.summary.nans != 0;
  const bool has_infs = values.infs() != 0;
  Taints taints;
  whole_.latest(memory, [&](const Taints& written) {
    if (has_nans && taints.nan == 0) taints.nan = written.nan;
    const bool settled = taints.inf != 0 && !ledger_.deliberate(taints.inf);
    if (has_infs && written.inf != 0 && !settled &&
        (taints.inf == 0 || !ledger_.deliberate(written.inf))) {
      taints.inf = written.inf;
    }
    return (!has_nans || taints.nan != 0) && (!has_infs || settled);
  });
  return taints;
}

// Of the suspects that are surely still there, the oldest. Of those that may have been replaced,
// the newest.
Taint TaintMap::likeliest(const Call& call, const TouchedMemory& read, Taint whole,
                          Taint Taints::* kind) {
  struct Suspect {
    Taint taint;
    bool covers;  // It has written all that is read.
    bool doubted;
  };
  std::vector<Suspect> suspects;
  const auto add = [&](Taint taint, bool covers) {
    if (taint == 0) return;
    suspects.push_back({taint, covers, doubted_.find(mix(read.memory.storage, taint)) != nullptr});
  };
  add(whole, false);
  for (const Scattered& write : scattered_[read.memory.storage]) {
    if (!write.region.overlaps(read.memory.region)) continue;
    add(write.taints.*kind, write.exact && write.region.covers(read.memory.region));
  }
  if (suspects.empty()) return 0;

  const auto standing = [this](const Suspect& suspect) {
    return std::tuple(!ledger_.deliberate(suspect.taint),
                      ledger_.cause(suspect.taint) != NanCause::kUninitialised, suspect.covers);
  };
  const Suspect best = std::ranges::max(suspects, {}, [&](const Suspect& suspect) {
    const int64_t age = ledger_.source_number(suspect.taint);
    return std::tuple(standing(suspect), !suspect.doubted, suspect.doubted ? age : -age);
  });
  const bool guessed =
      (!read.exact || best.doubted) && std::ranges::any_of(suspects, [&](const Suspect& other) {
        return standing(other) == standing(best) && !ledger_.same_line(other.taint, best.taint);
      });
  return guessed ? ledger_.pass_on(call, best.taint, NanLedger::kGuessed,
                                   ledger_.hop(best.taint).magnitude)
                 : best.taint;
}

Taints TaintMap::explain(const Call& call, const TouchedMemory& read, const TensorValues& values) {
  Taints taints = latest_whole(read.memory, values);
  if (scattered_in(read.memory.storage) == nullptr) return taints;
  if (values.summary.nans != 0) taints.nan = likeliest(call, read, taints.nan, &Taints::nan);
  if (values.infs() != 0) taints.inf = likeliest(call, read, taints.inf, &Taints::inf);
  return taints;
}

}  // namespace torchtap::questions
