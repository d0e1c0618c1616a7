#include "core/questions/nan/harms.h"

#include <algorithm>
#include <string>

#include "base/text/strings.h"
#include "core/questions/nan/overflow.h"

namespace torchtap::questions {
namespace {

bool is_state(const TensorName& name) {
  return name.kind == TensorKind::kBuffer || name.kind == TensorKind::kOptimizerState;
}

// Backward only repeats the decisions of the forward pass, and printing makes its own.
bool is_programs_own(const Call& call) { return !call.context.node_name && !is_printing(call); }

bool has_floating_result(const FollowedCall& at) {
  return std::ranges::any_of(at.call.values, [&](const TensorValues& values) {
    return at.produces(values) && is_floating(at.dtype(values));
  });
}

// `binary_cross_entropy(nan, target)` returns on a GPU, and a later call raises. The device has
// summarised the arguments, but nothing from then on.
bool has_asserted_on_device(const Call& call) {
  return is(call, Trait::kChecksValues) &&
         std::ranges::any_of(call.values, [](const TensorValues& values) {
           return values.access != Access::kRead && !values.summarised();
         });
}

}  // namespace

bool HarmRules::see(const Call& call, uint64_t salt) {
  skips_.see(call);
  names_.see(call);
  // In `y.backward(gradient)` no call reads `y`. It is the result of the call that built the node.
  if (call.marker() && call.op().name == kBackwardRootName) {
    if (const auto* root = by_node_.find(call.process_key() + call.context.node)) {
      ledger_.harm(root->second, {HarmKind::kBackwardRoot, root->first, kResultOfCall});
    }
  }
  if (!provisional_.empty() && is_return_of_model(call)) provisional_.clear();
  if (!last_look_.empty() && !call.values.empty() && !call.is_event() && !is_printing(call)) {
    last_look_.erase(call.process_key());
  }
  bool matters = false;
  for (const TensorValues& values : call.values) {
    const uint64_t storage = storage_key(call, values);
    if (values.has(TensorValues::kParameter)) parameters_[storage] = true;
    if (values.access == Access::kWritten && values.non_finite() == 0 &&
        parameters_.find(storage) != nullptr) {
      skips_.update_weight();
    }
    matters = matters || derived_.tracks(storage + salt);
  }
  return matters;
}

void HarmRules::harm(const FollowedCall& at, Taint taint, HarmKind kind, const TensorValues& values,
                     bool certain) {
  ledger_.harm(taint, {kind, at.call.key, values.tensor, certain});
}

bool HarmRules::is_accidental(const NonFiniteInput& input) const {
  return input.taints.nan != 0 || !ledger_.masks(input.taints.inf);
}

SharedName HarmRules::name_of(const FollowedCall& at, const TensorValues& values) {
  const CallTensor& tensor = at.tensor_of(values);
  return names_.holder_of(at.call, tensor.type, *tensor.ref);
}

void HarmRules::read(const FollowedCall& at, const NonFiniteInput& input) {
  const Call& call = at.call;
  const Taint taint = input.taints.worst();
  // `self.mean = total / count` writes no buffer. The new tensor has its name from the next call.
  if (const SharedName name = name_of(at, *input.values); name && is_state(*name)) {
    keep_in_state(at, *input.values, taint, *name);
  }
  if (call.failed() || has_asserted_on_device(call)) {
    raise(at, input);
  } else if (is(call, Trait::kChecksScaledGradients)) {
    skips_.look_at(taint, true);
  } else if (is(call, Trait::kSeedsBackward) && !call.context.node_name) {
    harm(at, taint, HarmKind::kBackwardRoot, *input.values);  // Only backward() has this read.
  } else if (is(call, Trait::kReadsOut) || call.is_event()) {
    leave(at, input);
  } else if (stores_gradient(call)) {
    harm(at, taint, HarmKind::kGradient, *input.values);
  } else if (is_accidental(input)) {
    if (is_programs_own(call)) decide(at, input);
    if (input.taints.inf != 0) saturate(at, input);
  }
}

void HarmRules::leave(const FollowedCall& at, const NonFiniteInput& input) {
  const Call& call = at.call;
  const Taint taint = input.taints.worst();
  if (is_save(call) || is_return_of_model(call)) {
    // A NaN that the program has filled in itself may be its padding.
    if (is_accidental(input) || ledger_.deliberate(taint)) {
      harm(at, taint, is_save(call) ? HarmKind::kSaved : HarmKind::kReturned, *input.values,
           ledger_.cause(taint) != NanCause::kConstant || ledger_.deliberate(taint));
    }
    return;
  }
  // numpy() is a call too, and pickling is how a worker hands over its batch.
  if (call.is_event() && call.event_name() != "dlpack") return;
  // `print(torch.empty(3))` does no harm, nor does `torch.empty(3).numpy()` for NumPy to fill.
  const bool looks = input.values->has(TensorValues::kUninitialised) || is_printing(call);
  if (looks && ledger_.cause(taint) == NanCause::kUninitialised) return;
  harm(at, taint, HarmKind::kReadOut, *input.values, false);
  if (!is_accidental(input)) return;
  skips_.look_at(taint, false);
  last_look_.try_emplace(call.process_key(), taint,
                         Harm{HarmKind::kRaised, call.key, input.values->tensor, false});
}

// A call can also raise for a shape, or for lack of memory, whatever the values.
void HarmRules::raise(const FollowedCall& at, const NonFiniteInput& input) {
  const std::string message = lower(at.call.error ? at.call.error->message : "");
  const bool names_them =
      has_part(message, "nan") || has_part(message, "finite") || has_part(message, "`inf`");
  const bool certain = names_them || is(at.call, Trait::kChecksValues);
  if (is_accidental(input) || certain)
    harm(at, input.taints.worst(), HarmKind::kRaised, *input.values, certain);
}

void HarmRules::died(uint64_t process) {
  skips_.died(process);
  if (const auto look = last_look_.find(process); look != last_look_.end()) {
    ledger_.harm(look->second.first, look->second.second);
  }
}

void HarmRules::keep_in_state(const FollowedCall& at, const TensorValues& values, Taint taint,
                              const TensorName& name) {
  NanLedger::Source& source = ledger_.source_of(taint);
  // `self.register_buffer("log_prior", prior.log())` is a mask.
  if (source.setup && source.inf == InfKind::kLogOfZero) source.masks = true;
  const bool placeholder = source.cause == NanCause::kUninitialised ||
                           (source.cause == NanCause::kConstant && source.setup);
  if (placeholder || (values.summary.nans == 0 && ledger_.masks(taint))) return;
  ledger_.poison(taint, name);
  note_provisional(at, values,
                   ledger_.harm(taint, {HarmKind::kState, at.call.key, values.tensor,
                                        source.cause != NanCause::kConstant}));
}

void HarmRules::note_provisional(const FollowedCall& at, const TensorValues& values,
                                 std::optional<size_t> event) {
  if (!event) return;
  const Memory memory = at.place_of(values).memory;
  provisional_[memory.storage] = {*event, memory.region, at.call.context.step};
}

void HarmRules::replace_state(const FollowedCall& at, const TensorValues& result) {
  const TouchedMemory place = at.place_of(result);
  const auto found = provisional_.find(place.memory.storage);
  if (found == provisional_.end() || !place.exact ||
      !place.memory.region.covers(found->second.region))
    return;
  if (found->second.step == at.call.context.step) ledger_.retract(found->second.event);
  provisional_.erase(found);
}

// `taint` is 0 for a finite result.
void HarmRules::produce(const FollowedCall& at, const TensorValues& result, Taint taint) {
  const Call& call = at.call;
  const bool written = result.access == Access::kWritten;
  if (taint == 0) {
    if (written && !provisional_.empty()) replace_state(at, result);
    return;
  }
  if (call.nodes != 0 && call.outputs.size() == 1) {
    by_node_[call.process_key() + call.first_node] = {call.key, taint};
  }
  if (!written) return;
  const SharedName name = name_of(at, result);
  if ((name && name->kind == TensorKind::kParameter) ||
      parameters_.find(storage_key(call, result)) != nullptr) {
    if (result.has(TensorValues::kUninitialised)) return;
    const auto event = ledger_.harm(taint, {HarmKind::kParameter, call.key, result.tensor});
    // `trunc_normal_` can pass through an Inf, which it then clamps.
    if (call.setup) note_provisional(at, result, event);
    if (name) ledger_.poison(taint, *name);
    if (!ledger_.deliberate(taint)) skips_.poison_weight();
  } else if (name && is_state(*name)) {
    keep_in_state(at, result, taint, *name);
  } else if (stores_gradient(call)) {
    harm(at, taint, HarmKind::kGradient, result);
  }
}

// `x.isnan()`, `x != x` and `x.abs() == math.inf`. `isfinite` is made of the last two.
bool HarmRules::is_test(const FollowedCall& at) const {
  const Call& call = at.call;
  if (is(call, Trait::kTestsFinite)) return true;
  if (!is(call, Trait::kCompares)) return false;
  return at.given_inf || at.given_nan ||
         (call.inputs.size() == 2 &&
          at.inputs[0].memory(call).overlaps(at.inputs[1].memory(call)) &&
          call.inputs[0].offset == call.inputs[1].offset) ||
         std::ranges::any_of(at.non_finite, [this](const NonFiniteInput& input) {
           return input.values->count == 1 && ledger_.deliberate(input.taints.worst());
         });
}

// `result` is the call's first.
bool HarmRules::decides(const FollowedCall& at, const NonFiniteInput& input,
                        const TensorValues& result) const {
  const Call& call = at.call;
  const TensorValues& values = *input.values;
  const bool picks_values = is(call, Trait::kRanks) && is_floating(at.dtype(result));
  if (!picks_values && has_floating_result(at)) return false;
  if (values.summary.nans != 0) return !picks_values || result.summary.nans != 0;

  const NanLedger::Source& source = ledger_.source_of(input.taints.inf);
  const bool nothing_else = values.finite() == 0;
  if (is(call, Trait::kCompares) || at.dtype(result) == "bool") {
    if (source.inf == InfKind::kLogOfZero) return false;
    return !source.overflowed() ||
           comparison_is_open(at, values, result, ledger_.hop(input.taints.inf).magnitude);
  }
  if (is(call, Trait::kPicksLargest)) return nothing_else || values.summary.positive_infs != 0;
  if (source.inf == InfKind::kLogOfZero && (picks_values || is(call, Trait::kPicksSmallest))) {
    return nothing_else;
  }
  if (is(call, Trait::kPicksSmallest)) return nothing_else || values.summary.negative_infs != 0;
  return !picks_values || result.infs() != 0;
}

void HarmRules::decide(const FollowedCall& at, const NonFiniteInput& input) {
  const Call& call = at.call;
  const Taint taint = input.taints.worst();
  const TensorValues* result = at.result_of(*input.values);
  if (result == nullptr) return;
  const bool test = is_test(at);
  if (test || is(call, Trait::kCompares)) skips_.look_at(taint, false);
  if (!test && !decides(at, input, *result)) return;
  // Only the elements that come from a NaN are wrong, and a slice may leave those out.
  const double share =
      static_cast<double>(input.values->non_finite()) / static_cast<double>(input.values->count);
  derive(at, {test ? Derived::Kind::kTest : Derived::Kind::kDecision,
              ledger_.pass_on(call, taint),
              {HarmKind::kDecision, call.key, input.values->tensor},
              share});
}

// For all results that are integers or booleans.
void HarmRules::derive(const FollowedCall& at, const Derived& derived) {
  // `x.isfinite() & (x > 0)` is a test.
  if (!new_derived_.empty() && derived.kind != Derived::Kind::kTest) return;
  new_derived_.clear();
  for (const TensorValues& values : at.call.values) {
    if (at.produces(values) && !is_floating(at.dtype(values))) {
      new_derived_.emplace_back(at.place_of(values).memory, derived);
    }
  }
}

void HarmRules::saturate(const FollowedCall& at, const NonFiniteInput& input) {
  const Taint taint = input.taints.inf;
  const NanLedger::Source& source = ledger_.source_of(taint);
  if (!source.overflowed() || ledger_.masks(taint) || source.did(HarmKind::kSaturated)) return;
  const TensorValues* result = at.result_of(*input.values);
  if (result == nullptr || result->finite() == 0) return;
  const float magnitude = ledger_.hop(taint).magnitude;
  const Harm saturated{HarmKind::kSaturated, at.call.key, input.values->tensor};
  if (clamps_wrongly(at, *input.values, *result, magnitude)) {
    ledger_.harm(taint, saturated);
  } else if (const auto lost = lost_quotient(at, *input.values, *result, magnitude);
             lost && result->non_finite() == 0) {
    lose(at, *result, {Derived::Kind::kLostQuotient, taint, saturated, 0, *lost});
  }
}

// In `x * torch.rsqrt(variance)` the zero is negligible until the product.
void HarmRules::lose(const FollowedCall& at, const TensorValues& result, const Derived& quotient) {
  if (is_significant(quotient.lost, result, ledger_.source_of(quotient.taint).inf)) {
    ledger_.harm(quotient.taint, quotient.harm);
  } else if (quotient.lost > 0) {
    new_derived_.emplace_back(at.place_of(result).memory, quotient);
  }
}

void HarmRules::follow_decision(const FollowedCall& at, const Derived& decision) {
  const Call& call = at.call;
  const bool test = decision.kind == Derived::Kind::kTest;
  if (is(call, Trait::kAsserts)) {
    const TensorValues& checked = call.values.front();
    // As in the validation of a distribution's arguments.
    if (call.failed() || (at.dtype(checked) == "bool" && checked.summary.min == 0)) {
      ledger_.harm(decision.taint, {HarmKind::kRaised, call.key, checked.tensor});
    }
    return;
  }
  const bool leaves = is(call, Trait::kReadsOut) || call.is_event();
  if (leaves && !call.is_event()) {
    last_look_.try_emplace(call.process_key(), decision.taint,
                           Harm{HarmKind::kRaised, call.key, 0, false});
  }
  if (!leaves && !call.failed() && !is(call, Trait::kCollective) && !has_floating_result(at)) {
    derive(at, decision);
  } else if (!test) {
    ledger_.harm(decision.taint, decision.harm);
  }
}

// T5 computes `where(is_small, position, log(position).long())`, which is garbage only where it is
// not selected. A cast of NaN or Inf gives an extreme integer, so the range shows whether any
// stays.
bool HarmRules::drops(const FollowedCall& at, const TensorValues& input,
                      const Derived& decision) const {
  constexpr double kExtremeInteger = 1 << 30;
  const TensorValues* result = at.result_of(input);
  if (result == nullptr || result->summary.hash == input.summary.hash) return false;
  const bool extreme = input.largest_magnitude() > kExtremeInteger;
  if (extreme && result->largest_magnitude() > kExtremeInteger) return false;
  if (is(at.call, Trait::kSelects))
    return !one_of(at.tensor_of(input).parameter->name, {"condition", "mask"});
  // The lowest integer is as good as -inf to a clamp.
  return extreme && is(at.call, Trait::kClamps) &&
         ledger_.source_of(decision.taint).inf == InfKind::kLogOfZero;
}

void HarmRules::follow_derived(const FollowedCall& at) {
  const Call& call = at.call;
  std::optional<Derived> decision;
  for (const TensorValues& values : call.values) {
    if (values.access != Access::kRead) continue;
    const Memory memory = at.place_of(values).memory;
    const auto* version = derived_.latest(memory);
    if (version == nullptr) continue;
    Derived derived = version->value;
    if (derived.kind != Derived::Kind::kLostQuotient) {
      if (drops(at, values, derived)) continue;
      const bool in_part = !memory.region.covers(version->region) ||
                           (values.tensor == 0 && is(call, Trait::kIndexes));
      if (derived.share < 1 && in_part) derived.harm.certain = false;
      if (!decision || derived.kind == Derived::Kind::kTest) decision = derived;
    } else if (const TensorValues* result = at.result_of(values)) {
      if (const auto lost = lost_after(at, values, *result, derived.lost)) {
        derived.lost = *lost;
        lose(at, *result, derived);
      }
    }
  }
  if (decision && !call.context.node_name) follow_decision(at, *decision);
}

void HarmRules::end(const FollowedCall& at) {
  if (derived_.now() != 0) {
    follow_derived(at);
    for (const TensorValues& values : at.call.values) {
      if (values.access != Access::kWritten || !at.produces(values)) continue;
      if (const TouchedMemory place = at.place_of(values); place.exact)
        derived_.overwrite(place.memory);
    }
  }
  for (const auto& [memory, derived] : new_derived_) derived_.write(memory, derived);
  new_derived_.clear();
}

}  // namespace torchtap::questions
