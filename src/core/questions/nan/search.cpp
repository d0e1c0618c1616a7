#include "core/questions/nan/search.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <tuple>

#include "core/model/kernels.h"
#include "core/model/masks.h"
#include "core/questions/nan/overflow.h"

namespace torchtap::questions {
namespace {

// A `cat` or `stack` of more non-finite inputs than this gets one taint for its whole result.
constexpr size_t kMaxSeparatePieces = 15;

// For a tensor whose infinities no call explains, but `cause` does. `received` from another rank.
bool enters_as_mask(const TensorValues& values, NanCause cause, bool received) {
  if (!looks_like_mask(values)) return false;
  if (cause == NanCause::kBeforeWindow || cause == NanCause::kTrimmed) {
    // An unrecorded step may have made `torch.tensor(-inf)`, or overflowed a weight or a total.
    return !values.has(TensorValues::kParameter) &&
           (values.finite() != 0 || values.summary.positive_infs == 0);
  }
  return cause == NanCause::kInputData || (values.finite() != 0 && !received);
}

// As the result of `torch.from_numpy(numpy.memmap(...))` does.
bool enters_unread(const TensorValues& values) {
  return values.access == Access::kResult && values.has(TensorValues::kPartial);
}

uint64_t hash_on_host(const Call& call, const TensorValues& values) {
  return mix(hash_text(call.header().process.host.view()), values.summary.hash);
}

// Whether a pointwise operator has passed on every Inf of its inputs. Any NaN is then its own.
bool keeps_all_infs(const FollowedCall& at, const TensorValues& result) {
  if (!is(at.call, Trait::kPointwise)) return false;
  double share = 0;
  for (const NonFiniteInput& input : at.non_finite) {
    share +=
        static_cast<double>(input.values->non_finite()) / static_cast<double>(input.values->count);
  }
  return static_cast<double>(result.infs()) + 0.5 > share * static_cast<double>(result.count);
}

}  // namespace

void NanSearch::read(const Call& call) {
  if (gaps_.enter(call)) {
    ProcessState& process = processes_[call.process_key()];
    process.compiled_region = process.earlier_region = std::nullopt;
  }
  // Checkpointing stops a recomputation inside a call, which then passes on and discards nothing.
  if (call.interrupted()) return;
  examine(call);
  gaps_.learn(call);
}

void NanSearch::examine(const Call& call) {
  bool matters = rules_.see(call, gaps_.key(0)) || is(call, Trait::kCollective);
  if (call.marker() && call.op().name == kCompiledRegionName) {
    ProcessState& process = processes_[call.process_key()];
    // Dynamo's region opens before Inductor's code runs, and whether that is seen shows only then.
    process.earlier_region = std::exchange(process.compiled_region, CallMark::of(call));
    if (const auto name = arguments_of(call); !name.empty() &&
                                              name[0].value().tag == Tag::kString &&
                                              call.event_name() == kGraphReplayName) {
      process.earlier_region = process.compiled_region;
    }
  } else if (is_generated(call)) {
    ProcessState& process = processes_[call.process_key()];
    process.compiled_region = process.earlier_region;
  }
  // resolve_neg has summaries only where it stands for numpy() or tolist().
  if (is(call, Trait::kSharesStorage) && !call.outputs.empty() &&
      (!call.values.empty() || !is(call, Trait::kReadsOut))) {
    shared_[storage_key(call, call.outputs[0])] = true;
  }
  for (const TensorValues& values : call.values) {
    const uint64_t storage = gaps_.key(storage_key(call, values));
    matters = matters || values.non_finite() != 0 || enters_unread(values) ||
              (values.access == Access::kWritten && tainted_.tracks(storage)) ||
              unread_.tracks(storage);
  }
  if (!matters || call.values.empty()) return;
  const auto follow_call = [this](const Call& followed) {
    FollowedCall at(followed, gaps_.key(0));
    follow(at);
    rules_.end(at);
  };
  const KernelParts parts(call);
  if (parts.size() == 0) return follow_call(call);
  for (size_t part = 0; part < parts.size(); ++part) follow_call(parts.as_call(part));
}

void NanSearch::follow(FollowedCall& at) {
  const Call& call = at.call;
  by_list_item_.clear();
  choices_ = {};
  own_source_ = 0;
  joined_ = false;
  for (const TensorValues& values : call.values) {
    if (enters_unread(values)) {
      unread_.write(at.place_of(values).memory, CallMark::of(call));
    } else if (values.checked() && values.non_finite() == 0 &&
               unread_.tracks(gaps_.key(storage_key(call, values)))) {
      unread_.overwrite(at.place_of(values).memory);
    }
    if (values.access != Access::kRead || values.non_finite() == 0) continue;
    if (is(call, Trait::kPerListItem)) {
      by_list_item_.emplace(at.tensor_of(values).position, at.non_finite.size());
    }
    at.non_finite.push_back({&values, taints_of_input(at, values)});
  }
  for (const NonFiniteInput& input : at.non_finite) rules_.read(at, input);
  if (is(call, Trait::kCollective)) return exchange(at);

  bool survives = call.is_event();
  for (const TensorValues& values : call.values) {
    if (!at.produces(values) || !values.summarised()) continue;
    const Taints taints = values.non_finite() != 0 ? taints_of_result(at, values) : Taints();
    if (values.access == Access::kWritten || taints.worst() != 0) store(at, values, taints);
    if (taints.worst() != 0) {
      survives = true;
      store_pieces(at, values, taints);
      join_others(at, values, taints.worst());
    }
    rules_.produce(at, values, taints.worst());
  }
  for (const NonFiniteInput& input : at.non_finite) {
    for (const Taint taint : {input.taints.nan, input.taints.inf}) {
      if (taint != 0) ledger_.reach(call, taint, survives);
    }
  }
}

Taints NanSearch::taints_of_input(const FollowedCall& at, const TensorValues& values) {
  const TouchedMemory read = at.place_of(values);
  Taints taints = tainted_.explain(at.call, read, values);
  if ((values.summary.nans == 0 || taints.nan != 0) && (values.infs() == 0 || taints.inf != 0)) {
    return taints;
  }
  const auto* received = received_.latest(read.memory);
  const Taints entered = from_outside(at, values, received != nullptr ? &received->value : nullptr);
  if (taints.nan == 0) taints.nan = entered.nan;
  if (taints.inf == 0) taints.inf = entered.inf;
  if (values.checked()) store(at, values, taints);
  return taints;
}

// For non-finite values that no recorded write explains. `collective` has written the memory.
Taints NanSearch::from_outside(const FollowedCall& at, const TensorValues& values,
                               const CallMark* collective) {
  const Call& call = at.call;
  const Memory memory = at.place_of(values).memory;
  const bool from_python = is(call, Trait::kWrapsData);
  const bool older = !from_python && gaps_.is_older(memory);
  // A batch from a DataLoader's worker arrives through shared memory.
  if (const auto* same = several_processes_ ? by_hash_.find(hash_on_host(call, values)) : nullptr;
      same != nullptr && same->first != call.process_key() && collective == nullptr && !older) {
    return same->second;
  }
  CallMark origin = CallMark::of(call);
  NanCause cause = NanCause::kInputData;
  const auto& region = processes_[call.process_key()].compiled_region;
  const auto* unread = from_python ? nullptr : unread_.latest(memory);
  const bool from_region =
      region && !from_python && shared_.find(storage_key(call, values)) == nullptr;
  if (collective != nullptr) {
    origin = *collective;
    cause = NanCause::kCollective;
  } else if (is(call, Trait::kCopiesInPlace) && runs_on_collective_thread(call)) {
    // gloo's threads copy received data out of buffers that no call has written, sometimes
    // before the collective's own call has ended.
    origin.staged = true;
    cause = NanCause::kCollective;
  } else if (unread != nullptr) {
    origin = unread->value;
  } else if (older &&
             (!region || values.has(TensorValues::kParameter) || call.name_of(values) != nullptr ||
              !(from_region || values.has(TensorValues::kUninitialised)))) {
    // A compiled region makes storages without a call, so only a model's own are surely older.
    cause = gaps_.is_trimmed_start() ? NanCause::kTrimmed : NanCause::kBeforeWindow;
  } else if (values.has(TensorValues::kUninitialised)) {
    cause = NanCause::kUninitialised;
  } else if (from_region) {
    origin = *region;
    cause = NanCause::kCompiledRegion;
  } else if (values.has(TensorValues::kProduced) && !from_python) {
    cause = NanCause::kOutsideWrite;
  }
  const bool mask = unread != nullptr || values.has(TensorValues::kPartial)
                        ? looks_like_part_of_mask(values) && collective == nullptr
                        : enters_as_mask(values, cause, collective != nullptr);
  const Taint taint = ledger_.add_source(call, origin, mask ? NanCause::kConstant : cause, mask);
  if (ledger_.cause(taint) == NanCause::kCollective) transfers_.receive(call, values, taint);
  if (!mask) skips_.add_source(taint);
  return {values.summary.nans != 0 ? taint : 0, values.infs() != 0 ? taint : 0};
}

// Visits the non-finite inputs that can affect `result`.
template <typename Visit>
void NanSearch::for_each_feeding(const FollowedCall& at, const TensorValues& result,
                                 const Visit& visit) {
  const int64_t item = at.tensor_of(result).position;
  if (item < 0 || by_list_item_.empty()) {
    for (const NonFiniteInput& input : at.non_finite) visit(input);
    return;
  }
  for (const int64_t position : {item, int64_t{-1}}) {
    for (auto [next, end] = by_list_item_.equal_range(position); next != end; ++next) {
      visit(at.non_finite[next->second]);
    }
  }
}

// The input that best accounts for a result's NaNs, or for its Infs, as `kind` says.
const NonFiniteInput* NanSearch::likeliest_input(const FollowedCall& at, const TensorValues& result,
                                                 Taint Taints::* kind) {
  // Unless the call goes item by item, the choice is the same for all of its many results.
  auto& choice = choices_[kind == &Taints::nan ? 0 : 1];
  if (choice && by_list_item_.empty()) return *choice;
  const auto amount = [kind](const TensorValues& values) {
    return kind == &Taints::nan ? values.summary.nans : values.infs();
  };
  const auto rank = [&](const NonFiniteInput& input) {
    const Taint taint = input.taints.*kind;
    return std::tuple(!ledger_.deliberate(taint), !ledger_.masks(taint),
                      ledger_.cause(taint) != NanCause::kUninitialised,
                      is(at.call, Trait::kSelects) && amount(*input.values) == amount(result),
                      -int64_t{ledger_.source_number(taint)});
  };
  const NonFiniteInput* best = nullptr;
  for_each_feeding(at, result, [&](const NonFiniteInput& input) {
    if (input.taints.*kind != 0 && (best == nullptr || rank(input) > rank(*best))) best = &input;
  });
  return choice.emplace(best);
}

// A result has one taint, but in `a + b` the NaNs of both go on. A selection may have dropped one.
void NanSearch::join_others(const FollowedCall& at, const TensorValues& result, Taint taint) {
  if (at.non_finite.size() < 2 || is(at.call, Trait::kSelects) ||
      (by_list_item_.empty() && std::exchange(joined_, true))) {
    return;
  }
  for_each_feeding(at, result,
                   [&](const NonFiniteInput& input) { ledger_.join(taint, input.taints.worst()); });
}

// The current call as a source. `mask` is the deliberate Inf among its inputs, if any.
Taint NanSearch::own_source(const FollowedCall& at, const TensorValues& result, Taint mask) {
  if (own_source_ != 0) return own_source_;
  const Call& call = at.call;
  const bool scratch = result.has(TensorValues::kUninitialised) && result.access == Access::kResult;
  const NanCause cause = scratch        ? NanCause::kUninitialised
                         : at.given_nan ? NanCause::kConstant
                                        : NanCause::kComputed;
  own_source_ = ledger_.add_source(call, first_run_of(call, result), cause, is_printing(call));
  const NewInf inf = scratch ? NewInf() : classify_inf(at, result);
  ledger_.hop(own_source_).magnitude = inf.magnitude;
  NanLedger::Source& source = ledger_.source_of(own_source_);
  source.mask = mask;
  source.inf = inf.kind;
  source.scales_loss =
      source.overflowed() && result.count == 1 && call.nodes != 0 && is(call, Trait::kMultiplies);
  source.masks = may_serve_as_mask(result) ||
                 std::ranges::any_of(at.inputs_of(result), [&](const TensorValues* input) {
                   return overflows_finite_mask(*input, at.dtype(*input), result, at.dtype(result));
                 });
  skips_.add_source(own_source_);
  return own_source_;
}

// For a result that has NaNs. A value that the forward pass has masked, as in
// `torch.where(x > 0, x.sqrt(), 0)`, comes back when backward reads it beside a zero gradient.
Taint NanSearch::pass_on_nan(const FollowedCall& at, Taint from, uint8_t flags) {
  const Call& call = at.call;
  const auto has_zeros = [](const TensorValues& values) {
    return values.access == Access::kRead && values.non_finite() == 0 && values.may_hold_zero();
  };
  const uint8_t before = ledger_.hop(from).flags;
  const bool has_met_gradient =
      (before & (NanLedger::kInBackward | NanLedger::kBeforeGradient)) == NanLedger::kInBackward;
  if (call.context.node_name && !call.recomputed() && !has_met_gradient &&
      !ledger_.source_of(from).did(HarmKind::kBackwardRoot)) {
    if (std::ranges::any_of(call.values, has_zeros)) {
      flags |= NanLedger::kComesBack;
    } else if (std::ranges::count(call.values, Access::kRead, &TensorValues::access) == 1) {
      flags |= NanLedger::kBeforeGradient;
    }
  }
  return ledger_.pass_on(call, from, flags);
}

// Where the non-finite values of a result, or of an argument that was written, come from.
Taints NanSearch::taints_of_result(const FollowedCall& at, const TensorValues& result) {
  const Call& call = at.call;
  if (is(call, Trait::kWrapsData)) return from_outside(at, result, nullptr);
  if (is(call, Trait::kWaitsForCollective)) return taints_of_input(at, result);

  const NonFiniteInput* nan = likeliest_input(at, result, &Taints::nan);
  const NonFiniteInput* inf = likeliest_input(at, result, &Taints::inf);
  const Taint mask = inf != nullptr && ledger_.deliberate(inf->taints.inf) ? inf->taints.inf : 0;
  Taints taints;
  if (result.summary.nans != 0) {
    taints.nan = nan != nullptr ? pass_on_nan(at, nan->taints.nan, 0)
                 : inf != nullptr && mask == 0 && !keeps_all_infs(at, result)
                     ? pass_on_nan(at, inf->taints.inf, NanLedger::kBecomesNan)
                     : own_source(at, result, mask);
  }
  if (result.infs() == 0) return taints;
  if (inf != nullptr && (!ledger_.masks(inf->taints.inf) || at.given_inf ||
                         !overflows_beside_mask(call, *inf->values, result))) {
    // What a call skips of a large tensor is taken to be finite in part.
    const bool collapses = result.finite() == 0 && result.checked() &&
                           (inf->values->finite() != 0 || !inf->values->checked());
    taints.inf = ledger_.pass_on(
        call, inf->taints.inf,
        (collapses ? NanLedger::kCollapses : 0) | (is(call, Trait::kLoss) ? NanLedger::kInLoss : 0),
        magnitude_after(at, *inf->values, result, ledger_.hop(inf->taints.inf).magnitude));
  } else if (at.given_inf) {
    taints.inf = ledger_.add_source(call, CallMark::of(call), NanCause::kConstant, true);
  } else {
    taints.inf = own_source(at, result, mask);
  }
  return taints;
}

// A call that checkpointing repeats is reported as its first run, in the forward pass.
CallMark NanSearch::first_run_of(const Call& call, const TensorValues& result) {
  const uint64_t key = mix(call.process_key() + call.origin().line, result.summary.hash);
  const CallMark* first = call.recomputed() ? first_runs_.find(key) : nullptr;
  return first != nullptr ? *first : first_runs_[key] = CallMark::of(call);
}

void NanSearch::store(const FollowedCall& at, const TensorValues& values, Taints taints) {
  const TouchedMemory place = at.place_of(values);
  if (values.has(TensorValues::kPartial)) return tainted_.scatter(place, taints, !at.reads_part);
  tainted_.write(place.memory, taints);
  if (taints.worst() != 0 && several_processes_ && values.access != Access::kRead) {
    by_hash_[hash_on_host(at.call, values)] = {at.call.process_key(), taints};
  }
}

// `torch.stack([a, b])[1]` has the taints of `b` alone.
void NanSearch::store_pieces(const FollowedCall& at, const TensorValues& result, Taints whole) {
  if (at.non_finite.size() < 2 || at.non_finite.size() > kMaxSeparatePieces) return;
  std::vector<Memory> pieces = joined_pieces(at.call, at.inputs, at.tensor_of(result));
  // A call that reads several pieces takes the last one written, so the likeliest goes last.
  std::vector<NonFiniteInput> order = at.non_finite;
  std::ranges::stable_partition(order, [&](const NonFiniteInput& input) {
    return ledger_.source_number(input.taints.worst()) != ledger_.source_number(whole.worst());
  });
  const auto pass = [&](Taint taint) {
    return taint != 0 ? ledger_.pass_on(at.call, taint, 0, ledger_.hop(taint).magnitude) : 0;
  };
  for (const auto& [values, taints] : order) {
    if (values->tensor >= pieces.size()) continue;
    pieces[values->tensor].storage += at.salt;
    tainted_.write(pieces[values->tensor], {pass(taints.nan), pass(taints.inf)});
  }
}

// A collective's results are still in flight when its call ends, so they have no summaries. The
// first call that reads them shows what has arrived.
void NanSearch::exchange(const FollowedCall& at) {
  const Call& call = at.call;
  CallMark mark = CallMark::of(call);
  if (!call.collective) {
    // Without a recorded group, ranks are paired by how often each has called the operator.
    const std::string name(call.op().name);
    mark.collective =
        mix(std::hash<std::string>()(name), processes_[call.process_key()].collectives[name]++);
  }
  const auto is_uninitialised = [this](const Taints& taints) {
    return ledger_.cause(taints.worst()) == NanCause::kUninitialised;
  };
  for (const auto& [values, taints] : at.non_finite) {
    if (is_uninitialised(taints)) continue;
    transfers_.send(call, *values, mark, ledger_.pass_on(call, taints.worst()));
    ledger_.reach(call, taints.worst(), true);
  }
  for (const TensorValues& values : call.values) {
    if (!at.produces(values)) continue;
    const Memory memory = at.place_of(values).memory;
    received_.write(memory, mark);
    tainted_.forget_uninitialised(memory.storage);
    // What this rank sends comes back to it.
    if (!at.non_finite.empty() && !tainted_.is_tainted(memory) &&
        !is_uninitialised(at.non_finite.front().taints)) {
      store(at, values, at.non_finite.front().taints);
    }
  }
}

}  // namespace torchtap::questions
