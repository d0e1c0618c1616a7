// One pass follows each non-finite value along the data flow.
//
// A *source* is a call whose result is non-finite although its inputs do not account for that, or
// a point where such values enter from outside. A *taint* names a source and the path that its
// values have taken since. The ledger keeps both, and a TaintMap keeps the taints of each region of
// memory. For each call that touches a non-finite value, this file
//
//   1. looks up the taints of the non-finite inputs, and makes a source for any that has none;
//   2. gives each non-finite result the taint of the input that best explains it, or a new source;
//   3. reports harm if a taint has reached a loss, a gradient, a parameter or Python.
#include "core/questions/nan/nan.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string_view>
#include <unordered_map>

#include "base/error.h"
#include "base/escape.h"
#include "base/recent_map.h"
#include "core/model/masks.h"
#include "core/model/storage_versions.h"
#include "core/questions/nan/ledger.h"
#include "core/questions/nan/step_gaps.h"
#include "core/questions/nan/taint_map.h"

namespace torchtap::questions {
namespace {

using Taint = NanLedger::Taint;
using CallMark = NanLedger::CallMark;

// A `cat` or `stack` of more non-finite inputs than this gets one taint for its whole result.
constexpr size_t kMaxSeparatePieces = 15;

// For a tensor whose infinities no call explains, but `cause` does. `received` from another rank.
bool enters_as_mask(const TensorValues& values, NanCause cause, bool received) {
  if (!looks_like_mask(values)) return false;
  if (cause == NanCause::kBeforeWindow) {
    // An unrecorded step may have made `torch.tensor(-inf)`, or overflowed a weight or a total.
    return !values.has(TensorValues::kParameter) &&
           (values.finite() != 0 || values.summary.positive_infs == 0);
  }
  return cause == NanCause::kInputData || (values.finite() != 0 && !received);
}

struct NonFiniteInput {
  const TensorValues* values;
  Taints taints;
};

struct ProcessState {
  std::optional<CallMark> compiled_region;                // The last one that it entered.
  std::unordered_map<std::string, uint64_t> collectives;  // How often it has called each.
};

class NanSearch {
 public:
  explicit NanSearch(bool several_processes) : several_processes_(several_processes) {}

  void read(const Call& call, NanFindings& found) {
    if (gaps_.enter(call)) {
      processes_[call.process_key()].compiled_region.reset();
      ledger_.end_scaled_step(call);
    }
    for (const TensorValues& values : call.values) {
      ++(values.checked() ? found.checked : found.unchecked);
    }
    // Checkpointing stops a recomputation inside a call, which then passes on and discards nothing.
    if (call.interrupted()) return;
    examine(call);
    gaps_.learn(call);
  }

  void conclude(NanFindings& found) { ledger_.conclude(found); }

 private:
  void examine(const Call& call) {
    if (call.marker() && call.op().name == kBackwardRootName) return judge_root(call);
    if (call.marker()) processes_[call.process_key()].compiled_region = NanLedger::mark(call);
    // resolve_neg has summaries only where it stands for numpy() or tolist().
    if (is(call, Trait::kSharesStorage) && !call.outputs.empty() &&
        (!call.values.empty() || !is(call, Trait::kReadsOut))) {
      shared_[storage_key(call, call.outputs[0])] = true;
    }
    if (call.values.empty()) return;
    if (is(call, Trait::kUpdatesLossScale)) ledger_.end_scaled_step(call);

    bool matters = is(call, Trait::kCollective);
    for (const TensorValues& values : call.values) {
      const uint64_t storage = storage_of(call, values);
      if (values.has(TensorValues::kParameter)) parameters_[storage] = true;
      matters = matters || values.non_finite() != 0 || enters_unread(values) ||
                (values.access == Access::kWritten && tainted_.tracks(gaps_.key(storage))) ||
                unread_.tracks(gaps_.key(storage));
    }
    if (matters) follow(call);
  }

  // As the result of `torch.from_numpy(numpy.memmap(...))` does.
  static bool enters_unread(const TensorValues& values) {
    return values.access == Access::kResult && values.has(TensorValues::kPartial);
  }

  static uint64_t storage_of(const Call& call, const TensorValues& values) {
    return storage_key(call, call.tensor_of(values));
  }

  Memory in_window(Memory memory) const {
    memory.storage = gaps_.key(memory.storage);
    return memory;
  }

  // A call can resize its `out=` argument. The result is then the same tensor in its new shape.
  const CallTensor& resized(const TensorValues& values) const {
    const CallTensor& tensor = tensor_of(values);
    if (values.access != Access::kWritten || tensor.position >= 0) return tensor;
    const auto is_same = [&](const CallTensor& output) { return output.ref->id == tensor.ref->id; };
    const auto result = std::ranges::find_if(outputs_, is_same);
    return result != outputs_.end() ? *result : tensor;
  }

  // The memory that a summary describes.
  TouchedMemory place_of(const Call& call, const TensorValues& values) const {
    if (part_ && is_indexed_part(values)) return *part_;
    return {in_window(resized(values).memory(call)), !values.has(TensorValues::kPartial)};
  }

  static uint64_t hash_on_host(const Call& call, const TensorValues& values) {
    return mix(std::hash<std::string_view>()(call.header().process.host.view()),
               values.summary.hash);
  }

  const CallTensor& tensor_of(const TensorValues& values) const {
    return (values.access == Access::kResult ? outputs_ : inputs_)[values.tensor];
  }

  // The recorder also summarises arguments that a call might have written but did not.
  bool is_produced(const TensorValues& values) const {
    return values.access == Access::kResult ||
           (values.access == Access::kWritten && tensor_of(values).written);
  }

  void begin_call(const Call& call) {
    inputs_ = input_tensors(call);
    outputs_ = output_tensors(call);
    non_finite_.clear();
    by_list_item_.clear();
    choices_ = {};
    own_source_ = 0;
    part_.reset();
    if (const auto part = std::ranges::find_if(call.values, is_indexed_part);
        part != call.values.end()) {
      part_ = touched_memory(call, inputs_, *part);
      part_->memory = in_window(part_->memory);
      reads_part_ = part->access == Access::kRead;
    }
    given_nan_ = given_inf_ = false;
    for (ValueReader reader(call.arguments->values); !reader.done();) {
      const Value value = reader.value();
      if (value.tag != Tag::kFloat && value.tag != Tag::kComplex) continue;
      given_nan_ = given_nan_ || std::isnan(value.real());
      given_inf_ = given_inf_ || std::isinf(value.real());
    }
  }

  void follow(const Call& call) {
    begin_call(call);
    for (const TensorValues& values : call.values) {
      if (enters_unread(values)) {
        unread_.write(place_of(call, values).memory, NanLedger::mark(call));
      } else if (values.checked() && values.non_finite() == 0 &&
                 unread_.tracks(gaps_.key(storage_of(call, values)))) {
        unread_.overwrite(place_of(call, values).memory);
      }
      if (values.access != Access::kRead || values.non_finite() == 0) continue;
      if (is(call, Trait::kPerListItem)) {
        by_list_item_.emplace(tensor_of(values).position, non_finite_.size());
      }
      non_finite_.push_back({&values, taints_of_input(call, values)});
      judge_use(call, non_finite_.back());
    }
    if (is(call, Trait::kCollective)) return exchange(call);

    bool survives = false;
    for (const TensorValues& values : call.values) {
      if (!is_produced(values) || !values.summarised()) continue;
      const Taints taints = values.non_finite() != 0 ? taints_of_result(call, values) : Taints();
      if (values.access == Access::kWritten || taints.worst() != 0) store(call, values, taints);
      if (taints.worst() == 0) continue;
      survives = true;
      store_pieces(call, values, taints);
      judge_result(call, values, taints.worst());
    }
    for (const NonFiniteInput& input : non_finite_) {
      for (const Taint taint : {input.taints.nan, input.taints.inf}) {
        if (taint != 0) ledger_.reach(call, taint, survives);
      }
    }
  }

  // In `y.backward(gradient)` no call reads `y`. It is the result of the call that built the node.
  void judge_root(const Call& marker) {
    if (const auto* root = by_node_.find(marker.process_key() + marker.context.node)) {
      ledger_.harm(root->first, root->second, HarmKind::kBackwardRoot, kResultOfCall);
    }
  }

  void judge_use(const Call& call, const NonFiniteInput& input) {
    const Taint taint = input.taints.worst();
    const auto harm = [&](HarmKind kind) {
      ledger_.harm(call.key, taint, kind, input.values->tensor);
    };
    if (is(call, Trait::kChecksScaledGradients)) {
      ledger_.skip_step(call, taint);
    } else if (is(call, Trait::kSeedsBackward) && !call.context.node_name) {
      harm(HarmKind::kBackwardRoot);  // The recorder reads this argument only in backward().
    } else if (is(call, Trait::kReadsOut)) {
      // `print(torch.empty(3))` does no harm, nor does `torch.empty(3).numpy()` for NumPy to fill.
      const bool looks = input.values->has(TensorValues::kUninitialised) || is_printing(call);
      if (!looks || ledger_.cause(taint) != NanCause::kUninitialised) harm(HarmKind::kReadOut);
    } else if (stores_gradient(call)) {
      harm(HarmKind::kGradient);
    }
  }

  void judge_result(const Call& call, const TensorValues& result, Taint taint) {
    if (call.nodes != 0 && call.outputs.size() == 1) {
      by_node_[call.process_key() + call.first_node] = {call.key, taint};
    }
    if (result.access != Access::kWritten) return;
    if (!result.has(TensorValues::kUninitialised) &&
        parameters_.find(storage_of(call, result)) != nullptr) {
      ledger_.harm(call.key, taint, HarmKind::kParameter, result.tensor);
    } else if (stores_gradient(call)) {
      ledger_.harm(call.key, taint, HarmKind::kGradient, result.tensor);
    }
  }

  static bool is_printing(const Call& call) { return call.origin().api == "torch.Tensor.__repr__"; }

  Taints taints_of_input(const Call& call, const TensorValues& values) {
    const TouchedMemory read = place_of(call, values);
    Taints taints = tainted_.explain(call, read, values);
    if ((values.summary.nans == 0 || taints.nan != 0) && (values.infs() == 0 || taints.inf != 0)) {
      return taints;
    }
    const auto* received = received_.latest(read.memory);
    const Taints entered =
        from_outside(call, values, received != nullptr ? &received->value : nullptr);
    if (taints.nan == 0) taints.nan = entered.nan;
    if (taints.inf == 0) taints.inf = entered.inf;
    if (values.checked()) store(call, values, taints);
    return taints;
  }

  // For non-finite values that no recorded write explains. `collective` has written the memory.
  Taints from_outside(const Call& call, const TensorValues& values, const CallMark* collective) {
    const Memory memory = place_of(call, values).memory;
    const bool from_python = is(call, Trait::kWrapsData);
    const bool older = !from_python && gaps_.is_older(memory);
    // A batch from a DataLoader's worker arrives through shared memory.
    if (const auto* same = several_processes_ ? by_hash_.find(hash_on_host(call, values)) : nullptr;
        same != nullptr && same->first != call.process_key() && collective == nullptr && !older) {
      return same->second;
    }
    CallMark origin = NanLedger::mark(call);
    NanCause cause = NanCause::kInputData;
    const auto& region = processes_[call.process_key()].compiled_region;
    const auto* unread = from_python ? nullptr : unread_.latest(memory);
    const bool from_region =
        region && !from_python && shared_.find(storage_of(call, values)) == nullptr;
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
    } else if (older && (!region || values.has(TensorValues::kParameter) ||
                         call.name_of(values) != nullptr ||
                         !(from_region || values.has(TensorValues::kUninitialised)))) {
      // A compiled region makes storages without a call, so only a model's own are surely older.
      cause = NanCause::kBeforeWindow;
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
    if (ledger_.cause(taint) == NanCause::kCollective) ledger_.receive(call, values, taint);
    return {values.summary.nans != 0 ? taint : 0, values.infs() != 0 ? taint : 0};
  }

  // The input that best accounts for a result's NaNs, or for its Infs, as `kind` says.
  const NonFiniteInput* likeliest_input(const Call& call, const TensorValues& result,
                                        Taint Taints::* kind) {
    const auto amount = [kind](const TensorValues& values) {
      return kind == &Taints::nan ? values.summary.nans : values.infs();
    };
    const auto rank = [&](const NonFiniteInput& input) {
      const Taint taint = input.taints.*kind;
      return std::tuple(!ledger_.deliberate(taint), !ledger_.masks(taint),
                        ledger_.cause(taint) != NanCause::kUninitialised,
                        is(call, Trait::kSelects) && amount(*input.values) == amount(result),
                        -int64_t{ledger_.source_number(taint)});
    };
    const NonFiniteInput* best = nullptr;
    const auto consider = [&](const NonFiniteInput& input) {
      if (input.taints.*kind != 0 && (best == nullptr || rank(input) > rank(*best))) best = &input;
    };
    if (const int64_t item = tensor_of(result).position; item >= 0 && !by_list_item_.empty()) {
      for (const int64_t position : {item, int64_t{-1}}) {
        for (auto [at, end] = by_list_item_.equal_range(position); at != end; ++at) {
          consider(non_finite_[at->second]);
        }
      }
      return best;
    }
    // Otherwise the choice is the same for all results, of which there can be thousands.
    auto& choice = choices_[kind == &Taints::nan ? 0 : 1];
    if (choice) return *choice;
    std::ranges::for_each(non_finite_, consider);
    return choice.emplace(best);
  }

  // Whether a pointwise operator has passed on every Inf of its inputs. Any NaN is then its own.
  bool keeps_all_infs(const Call& call, const TensorValues& result) const {
    if (!is(call, Trait::kPointwise)) return false;
    double share = 0;
    for (const NonFiniteInput& input : non_finite_) {
      share += static_cast<double>(input.values->non_finite()) /
               static_cast<double>(input.values->count);
    }
    return static_cast<double>(result.infs()) + 0.5 > share * static_cast<double>(result.count);
  }

  // The current call as a source. `mask` is the deliberate Inf among its inputs, if any.
  Taint own_source(const Call& call, const TensorValues& result, Taint mask) {
    if (own_source_ != 0) return own_source_;
    const bool scratch =
        result.has(TensorValues::kUninitialised) && result.access == Access::kResult;
    const NanCause cause = scratch      ? NanCause::kUninitialised
                           : given_nan_ ? NanCause::kConstant
                                        : NanCause::kComputed;
    own_source_ =
        ledger_.add_source(call, first_run_of(call, result), cause, is_printing(call), mask);
    if (may_serve_as_mask(result)) ledger_.let_mask(own_source_);
    return own_source_;
  }

  // Where the non-finite values of a result, or of an argument that was written, come from.
  Taints taints_of_result(const Call& call, const TensorValues& result) {
    if (is(call, Trait::kWrapsData)) return from_outside(call, result, nullptr);
    if (is(call, Trait::kWaitsForCollective)) return taints_of_input(call, result);

    const NonFiniteInput* nan = likeliest_input(call, result, &Taints::nan);
    const NonFiniteInput* inf = likeliest_input(call, result, &Taints::inf);
    const Taint mask = inf != nullptr && ledger_.deliberate(inf->taints.inf) ? inf->taints.inf : 0;
    Taints taints;
    if (result.summary.nans != 0) {
      taints.nan = nan != nullptr ? ledger_.pass_on(call, nan->taints.nan, 0)
                   : inf != nullptr && mask == 0 && !keeps_all_infs(call, result)
                       ? ledger_.pass_on(call, inf->taints.inf, NanLedger::kBecomesNan)
                       : own_source(call, result, mask);
    }
    if (result.infs() == 0) return taints;
    if (inf != nullptr && (!ledger_.masks(inf->taints.inf) || given_inf_ ||
                           !overflows_beside_mask(call, *inf->values, result))) {
      // What a call skips of a large tensor is taken to be finite in part.
      const bool collapses = result.finite() == 0 && result.checked() &&
                             (inf->values->finite() != 0 || !inf->values->checked());
      taints.inf = ledger_.pass_on(call, inf->taints.inf,
                                   (collapses ? NanLedger::kCollapses : 0) |
                                       (is(call, Trait::kLoss) ? NanLedger::kInLoss : 0));
    } else if (given_inf_) {
      taints.inf = ledger_.add_source(call, NanLedger::mark(call), NanCause::kConstant, true);
    } else {
      taints.inf = own_source(call, result, mask);
    }
    return taints;
  }

  // A call that checkpointing repeats is reported as its first run, in the forward pass.
  CallMark first_run_of(const Call& call, const TensorValues& result) {
    const uint64_t key = mix(call.process_key() + call.origin().line, result.summary.hash);
    const CallMark* first = call.recomputed() ? first_runs_.find(key) : nullptr;
    return first != nullptr ? *first : first_runs_[key] = NanLedger::mark(call);
  }

  void store(const Call& call, const TensorValues& values, Taints taints) {
    const TouchedMemory place = place_of(call, values);
    if (values.has(TensorValues::kPartial)) return tainted_.scatter(place, taints, !reads_part_);
    tainted_.write(place.memory, taints);
    if (taints.worst() != 0 && several_processes_ && values.access != Access::kRead) {
      by_hash_[hash_on_host(call, values)] = {call.process_key(), taints};
    }
  }

  // `torch.stack([a, b])[1]` has the taints of `b` alone.
  void store_pieces(const Call& call, const TensorValues& result, Taints whole) {
    if (non_finite_.size() < 2 || non_finite_.size() > kMaxSeparatePieces) return;
    const std::vector<Memory> pieces = joined_pieces(call, inputs_, tensor_of(result));
    // A call that reads several pieces takes the last one written, so the likeliest goes last.
    std::vector<NonFiniteInput> order = non_finite_;
    std::ranges::stable_partition(order, [&](const NonFiniteInput& input) {
      return ledger_.source_number(input.taints.worst()) != ledger_.source_number(whole.worst());
    });
    const auto pass = [&](Taint taint) { return taint != 0 ? ledger_.pass_on(call, taint, 0) : 0; };
    for (const auto& [values, taints] : order) {
      if (values->tensor >= pieces.size()) continue;
      tainted_.write(in_window(pieces[values->tensor]), {pass(taints.nan), pass(taints.inf)});
    }
  }

  // A collective's results are still in flight when its call ends, so they have no summaries. The
  // first call that reads them shows what has arrived.
  void exchange(const Call& call) {
    CallMark mark = NanLedger::mark(call);
    if (!call.collective) {
      // Without a recorded group, ranks are paired by how often each has called the operator.
      const std::string name(call.op().name);
      mark.collective =
          mix(std::hash<std::string>()(name), processes_[call.process_key()].collectives[name]++);
    }
    const auto is_uninitialised = [this](const Taints& taints) {
      return ledger_.cause(taints.worst()) == NanCause::kUninitialised;
    };
    for (const auto& [values, taints] : non_finite_) {
      if (is_uninitialised(taints)) continue;
      ledger_.send(call, *values, mark, ledger_.pass_on(call, taints.worst(), 0));
      ledger_.reach(call, taints.worst(), true);
    }
    for (const TensorValues& values : call.values) {
      if (!is_produced(values)) continue;
      const Memory memory = place_of(call, values).memory;
      received_.write(memory, mark);
      tainted_.forget_uninitialised(memory.storage);
      // What this rank sends comes back to it.
      if (!non_finite_.empty() && !tainted_.is_tainted(memory) &&
          !is_uninitialised(non_finite_.front().taints)) {
        store(call, values, non_finite_.front().taints);
      }
    }
  }

  bool several_processes_;
  NanLedger ledger_;
  StepGaps gaps_;
  TaintMap tainted_{ledger_};
  StorageVersions<CallMark> unread_;    // Data that has entered torch unread, and through what.
  StorageVersions<CallMark> received_;  // The memory that collectives have written.
  // The non-finite result of the call that built each autograd node.
  RecentMap<std::pair<CallKey, Taint>> by_node_{size_t{1} << 16};
  RecentMap<bool> parameters_;  // Storages.
  RecentMap<bool> shared_;      // Storages that code outside torch, such as NumPy, can write.
  RecentMap<CallMark> first_runs_{size_t{1} << 14};
  RecentMap<std::pair<uint64_t, Taints>> by_hash_;  // The process that computed those values.
  std::unordered_map<uint64_t, ProcessState> processes_;

  // Of the call being followed.
  std::vector<CallTensor> inputs_;
  std::vector<CallTensor> outputs_;
  std::optional<TouchedMemory> part_;  // Of a large first argument.
  bool reads_part_ = false;
  std::vector<NonFiniteInput> non_finite_;
  std::multimap<int64_t, size_t> by_list_item_;                  // Indices into `non_finite_`.
  std::array<std::optional<const NonFiniteInput*>, 2> choices_;  // For NaNs and for Infs.
  bool given_nan_ = false;                                       // As a number among its arguments.
  bool given_inf_ = false;
  Taint own_source_ = 0;
};

}  // namespace

NanFindings find_nan(const std::string& path, Progress& progress) {
  Reader reader(path);
  if (!reader.has_values()) {
    throw TraceError(in_quotes(path) + " holds no values; record it with `torchtap run --values`");
  }
  NanFindings found;
  NanSearch search(reader.processes().size() > 1);
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    search.read(*call, found);
  }
  found.warnings = reader.warnings();
  search.conclude(found);
  return found;
}

}  // namespace torchtap::questions
