#include "core/questions/nan/nan.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <initializer_list>
#include <string_view>
#include <unordered_map>

#include "base/error.h"
#include "base/escape.h"
#include "base/recent_map.h"
#include "core/questions/nan/ledger.h"
#include "core/reader/call_tensors.h"

namespace torchtap::questions {
namespace {

using Taint = NanLedger::Taint;

constexpr size_t kMostRegions = 16;

// A tensor's NaNs and its Infs can come from different places.
struct Taints {
  Taint nan = 0;
  Taint inf = 0;

  Taint worst() const { return nan != 0 ? nan : inf; }
};

struct StorageState {
  struct Part {
    Region region;
    Taints taints;
    uint64_t type = 0;
    std::vector<Word> geometry;

    bool may_overlap(const CallTensor& tensor) const {
      const TensorRef ref{0, 0, region.first};
      return may_share_elements({{Tag::kTensor, type, geometry}, &ref}, tensor);
    }
  };

  std::vector<Part> parts;  // The latest write last.
  std::optional<NanLedger::Seen> collective;
};

// An argument that is not finite.
struct Bringer {
  const TensorValues* values;
  Taints taints;
  int64_t position;
};

struct ProcessState {
  std::optional<NanLedger::Seen> compiled_region;
  std::unordered_map<std::string, uint64_t> collectives;  // How many of each there were.
};

bool name_has(const Call& call, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) {
    return call.op().name.find(part) != std::string_view::npos;
  });
}

bool has_number(const Call& call, bool (*test)(double)) {
  for (ValueReader reader(call.arguments->values); !reader.done();) {
    const Value value = reader.value();
    if ((value.tag == Tag::kFloat || value.tag == Tag::kComplex) && test(value.real())) return true;
  }
  return false;
}

bool is_printing(const Call& call) { return call.origin().api == "torch.Tensor.__repr__"; }

bool looks_like_mask(const TensorValues& values) {
  return values.summary.nans == 0 && values.summary.min == 0 && values.summary.max == 0;
}

// As of `log` on zeros and ones, or the sum of two masks that hold the dtype's lowest number.
bool may_serve_as_mask(const TensorValues& values) {
  constexpr double kLowestHalf = -65504;
  const Summary& summary = values.summary;
  return summary.nans == 0 && summary.positive_infs == 0 && values.finite() != 0 &&
         summary.max == 0 && (summary.min == 0 || summary.min <= kLowestHalf);
}

// Whether a result has infinities that the mask among the arguments does not account for.
bool overflows_beside(const Call& call, const TensorValues& mask, const TensorValues& result) {
  const bool is_bias = mask.tensor == 0 && name_has(call, {"addmm", "addbmm"});
  const bool flips = !is_bias && name_has(call, {"neg", "mul", "div", "sub", "abs", "pow", "loss",
                                                 "mm", "norm", "backward", "conv", "dot", "prod"});
  if (!flips && result.summary.positive_infs != 0 && mask.summary.positive_infs == 0) return true;
  const bool moves = name_has(call, {"cum", "pool", "roll", "index", "gather", "scatter"});
  return call.inputs.size() == 1 && !moves && result.count == mask.count &&
         result.infs() > mask.infs();
}

class NanSearch {
 public:
  explicit NanSearch(bool several_processes) : several_processes_(several_processes) {}

  void read(const Call& call, NanAnswer& answer) {
    if (call.marker() && call.op().name == kBackwardRootName) return judge_root(call);
    if (call.marker()) processes_[call.process_key()].compiled_region = NanLedger::seen(call);
    const bool shares = call.op().has(kOperatorTakesIn) || call.op().name == "aten::set_" ||
                        (call.op().name == "aten::resolve_neg" && !call.values.empty());
    if (shares && !call.outputs.empty())
      shared_[call.process_key() + call.outputs[0].storage] = true;
    if (call.values.empty()) return;
    if (call.op().name == "aten::_amp_update_scale_") ledger_.end_scaled_step(call);

    bool matters = call.op().has(kOperatorCollective);
    for (const TensorValues& values : call.values) {
      ++(values.checked() ? answer.checked : answer.unchecked);
      const uint64_t storage = storage_key(call, values);
      if (values.has(TensorValues::kParameter)) parameters_[storage] = true;
      matters = matters || values.non_finite() != 0 ||
                (values.access == Access::kWritten && !storages_.empty() &&
                 storages_.find(storage) != nullptr);
    }
    if (matters) follow(call);
  }

  void conclude(NanAnswer& answer) { ledger_.conclude(answer); }

 private:
  static uint64_t storage_key(const Call& call, const TensorValues& values) {
    return call.process_key() + call.tensor_of(values).storage;
  }

  static uint64_t hash_on_host(const Call& call, const TensorValues& values) {
    return mix(std::hash<std::string_view>()(call.header().process.host.view()),
               values.summary.hash);
  }

  const CallTensor& tensor_of(const TensorValues& values) const {
    return (values.access == Access::kResult ? outputs_ : inputs_)[values.tensor];
  }

  void follow(const Call& call) {
    inputs_ = input_tensors(call);
    outputs_ = output_tensors(call);
    bringers_.clear();
    own_source_ = 0;
    for (const TensorValues& values : call.values) {
      if (values.access != Access::kRead || values.non_finite() == 0) continue;
      bringers_.push_back({&values, brought(call, values), tensor_of(values).position});
      judge_use(call, bringers_.back());
    }
    if (call.op().has(kOperatorCollective)) return exchange(call);

    bool survives = false;
    for (const TensorValues& values : call.values) {
      if (values.access == Access::kRead || !values.checked()) continue;
      const Taints taints = values.non_finite() != 0 ? made(call, values) : Taints();
      if (values.access == Access::kWritten || taints.worst() != 0) store(call, values, taints);
      if (taints.worst() == 0) continue;
      survives = true;
      if (bringers_.size() > 1 && bringers_.size() < kMostRegions)
        store_pieces(call, values, taints);
      if (call.nodes != 0 && call.outputs.size() == 1) {
        by_node_[call.process_key() + call.first_node] = {call.key, taints.worst()};
      }
      if (values.access == Access::kWritten && !values.has(TensorValues::kUninitialised) &&
          parameters_.find(storage_key(call, values)) != nullptr) {
        ledger_.harm(call.key, taints.worst(), HarmKind::kParameter, values.tensor);
      } else if (values.access == Access::kWritten && accumulates(call)) {
        ledger_.harm(call.key, taints.worst(), HarmKind::kGradient, values.tensor);
      }
    }
    for (const Bringer& bringer : bringers_) {
      for (const Taint taint : {bringer.taints.nan, bringer.taints.inf}) {
        if (taint != 0) ledger_.reach(call, taint, survives);
      }
    }
  }

  // Hooks run in the same node, before the gradient is kept.
  static bool accumulates(const Call& call) {
    const std::string_view op = call.op().name;
    return call.context.node_name == "torch::autograd::AccumulateGrad" &&
           (op == "aten::detach" || op == "aten::add_" || op == "aten::add" ||
            op == "aten::copy_" || op == "aten::clone");
  }

  // A root that was handed its gradient shows only as the result of the first node's call.
  void judge_root(const Call& marker) {
    if (const auto* root = by_node_.find(marker.process_key() + marker.context.node)) {
      ledger_.harm(root->first, root->second, HarmKind::kBackwardRoot, kItsResult);
    }
  }

  // Whether an operator that works on each element apart has passed on every Inf that it was
  // brought. Any NaN is then its own.
  bool keeps_all_infs(const Call& call, const TensorValues& result) const {
    double brought = 0;
    for (const Bringer& bringer : bringers_) {
      brought += static_cast<double>(bringer.values->non_finite()) /
                 static_cast<double>(bringer.values->count) * static_cast<double>(result.count);
    }
    return call.op().has(kOperatorPointwise) && static_cast<double>(result.infs()) + 0.5 > brought;
  }

  void judge_use(const Call& call, const Bringer& bringer) {
    const Taint taint = bringer.taints.worst();
    const auto harm = [&](HarmKind kind) {
      ledger_.harm(call.key, taint, kind, bringer.values->tensor);
    };
    if (call.op().name == "aten::_amp_foreach_non_finite_check_and_unscale_") {
      ledger_.skip_step(call, taint);
    } else if (call.op().name == "aten::ones_like" && !call.context.node_name) {
      harm(HarmKind::kBackwardRoot);  // Only there is the argument of ones_like read.
    } else if (call.op().has(kOperatorReadsOut)) {
      // Looking at an empty buffer, or handing it to NumPy to fill, is no harm.
      const bool looks = bringer.values->has(TensorValues::kUninitialised) || is_printing(call);
      if (!looks || ledger_.cause(taint) != NanCause::kUninitialised) harm(HarmKind::kReadOut);
    } else if (accumulates(call)) {
      harm(HarmKind::kGradient);
    }
  }

  // Where the non-finite values of an argument come from.
  Taints brought(const Call& call, const TensorValues& values) {
    Taints taints;
    const StorageState* state = storages_.find(storage_key(call, values));
    if (state != nullptr) {
      for (auto part = state->parts.rbegin(); part != state->parts.rend(); ++part) {
        if (!part->may_overlap(tensor_of(values))) continue;
        if (values.summary.nans != 0 && taints.nan == 0) taints.nan = part->taints.nan;
        const Taint inf = part->taints.inf;
        if (values.infs() != 0 && inf != 0 &&
            (taints.inf == 0 || (ledger_.deliberate(taints.inf) && !ledger_.deliberate(inf)))) {
          taints.inf = inf;
        }
      }
    }
    if ((values.summary.nans == 0 || taints.nan != 0) && (values.infs() == 0 || taints.inf != 0)) {
      return taints;
    }

    const Taints entered =
        from_outside(call, values, state != nullptr ? state->collective : std::nullopt);
    if (taints.nan == 0) taints.nan = entered.nan;
    if (taints.inf == 0) taints.inf = entered.inf;
    store(call, values, taints);
    return taints;
  }

  Taints from_outside(const Call& call, const TensorValues& values,
                      const std::optional<NanLedger::Seen>& collective) {
    // A batch from a DataLoader's worker arrives through shared memory.
    if (const auto* same = several_processes_ ? by_hash_.find(hash_on_host(call, values)) : nullptr;
        same != nullptr && same->first != call.process_key() && !collective) {
      return same->second;
    }
    NanLedger::Seen origin = NanLedger::seen(call);
    NanCause cause = NanCause::kInputData;
    const auto& region = processes_[call.process_key()].compiled_region;
    const bool taken_in = call.op().has(kOperatorTakesIn);
    // gloo's own threads copy what has arrived out of buffers that no call has written.
    // That can be over before the collective's own call is.
    const bool staged = call.op().name == "aten::copy_" && call.thread.number != 0 &&
                        !call.origin().file && call.header().process.rank >= 0;
    if (collective) {
      origin = *collective;
      cause = NanCause::kCollective;
    } else if (staged) {
      origin.staged = true;
      cause = NanCause::kCollective;
    } else if (values.has(TensorValues::kUninitialised)) {
      cause = NanCause::kUninitialised;
    } else if (region && !taken_in && shared_.find(storage_key(call, values)) == nullptr) {
      origin = *region;
      cause = NanCause::kCompiledRegion;
    } else if (values.has(TensorValues::kProduced) && !taken_in) {
      cause = NanCause::kOutsideWrite;
    }
    const bool mask = looks_like_mask(values) &&
                      (cause == NanCause::kInputData || (values.finite() != 0 && !collective));
    const Taint taint = ledger_.add_source(call, origin, mask ? NanCause::kConstant : cause, mask);
    if (ledger_.cause(taint) == NanCause::kCollective) ledger_.receive(call, values, taint);
    return {values.summary.nans != 0 ? taint : 0, values.infs() != 0 ? taint : 0};
  }

  // The argument that best accounts for `count` values of one kind in a result.
  const Bringer* choose(const Call& call, const TensorValues& result, Taint Taints::* kind) const {
    // An operator on lists works on each position apart.
    const int64_t position =
        name_has(call, {"_foreach_", "::_fused_"}) ? tensor_of(result).position : -1;
    const auto amount = [kind](const TensorValues& values) {
      return kind == &Taints::nan ? values.summary.nans : values.infs();
    };
    const auto rank = [&](const Bringer& bringer) {
      const Taint taint = bringer.taints.*kind;
      return std::tuple(
          !ledger_.deliberate(taint), !ledger_.masks(taint),
          ledger_.cause(taint) != NanCause::kUninitialised,
          name_has(call, {"where", "masked_"}) && amount(*bringer.values) == amount(result));
    };
    const Bringer* best = nullptr;
    for (const Bringer& bringer : bringers_) {
      if (bringer.taints.*kind == 0) continue;
      if (position >= 0 && bringer.position >= 0 && bringer.position != position) continue;
      if (best == nullptr || rank(bringer) > rank(*best) ||
          (rank(bringer) == rank(*best) &&
           ledger_.older(bringer.taints.*kind, best->taints.*kind))) {
        best = &bringer;
      }
    }
    return best;
  }

  // Where the non-finite values of a result, or of an argument that was written, come from.
  Taints made(const Call& call, const TensorValues& result) {
    if (call.op().has(kOperatorTakesIn)) return from_outside(call, result, {});
    if (call.op().name.starts_with("_c10d_functional::wait_tensor")) return brought(call, result);

    const Bringer* nan = choose(call, result, &Taints::nan);
    const Bringer* inf = choose(call, result, &Taints::inf);
    const Taint mask = inf != nullptr && ledger_.deliberate(inf->taints.inf) ? inf->taints.inf : 0;
    const auto computed = [&] {
      if (own_source_ == 0) {
        const NanCause cause =
            result.has(TensorValues::kUninitialised) && result.access == Access::kResult
                ? NanCause::kUninitialised
            : has_number(call, [](double x) { return std::isnan(x); }) ? NanCause::kConstant
                                                                       : NanCause::kComputed;
        own_source_ =
            ledger_.add_source(call, first_run_of(call, result), cause, is_printing(call), mask);
        if (may_serve_as_mask(result)) ledger_.let_mask(own_source_);
      }
      return own_source_;
    };

    Taints taints;
    if (result.summary.nans != 0) {
      taints.nan = nan != nullptr ? ledger_.pass_on(call, nan->taints.nan, 0)
                   : inf != nullptr && mask == 0 && !keeps_all_infs(call, result)
                       ? ledger_.pass_on(call, inf->taints.inf, NanLedger::kBecomesNan)
                       : computed();
    }
    if (result.infs() == 0) return taints;
    const bool given = has_number(call, [](double x) { return std::isinf(x); });
    if (inf != nullptr && (!ledger_.masks(inf->taints.inf) || given ||
                           !overflows_beside(call, *inf->values, result))) {
      const bool collapses = result.finite() == 0 && inf->values->finite() != 0;
      taints.inf = ledger_.pass_on(call, inf->taints.inf,
                                   (collapses ? NanLedger::kCollapses : 0) |
                                       (name_has(call, {"loss"}) ? NanLedger::kInLoss : 0));
    } else if (given) {
      taints.inf = ledger_.add_source(call, NanLedger::seen(call), NanCause::kConstant, true);
    } else {
      taints.inf = computed();
    }
    return taints;
  }

  // A call that checkpointing repeats is named as it first ran.
  NanLedger::Seen first_run_of(const Call& call, const TensorValues& result) {
    const uint64_t key = mix(call.process_key() + call.origin().line, result.summary.hash);
    const NanLedger::Seen* first = call.recomputed() ? first_runs_.find(key) : nullptr;
    return first != nullptr ? *first : first_runs_[key] = NanLedger::seen(call);
  }

  void store(const Call& call, const TensorValues& values, Taints taints) {
    const uint64_t key = storage_key(call, values);
    const Region region = tensor_of(values).region();
    StorageState& state = storages_[key];
    std::erase_if(state.parts, [&](const auto& part) { return region.covers(part.region); });
    if (taints.worst() != 0) {
      // The oldest stays: it is the likeliest to hold the cause.
      while (state.parts.size() >= kMostRegions) state.parts.erase(state.parts.begin() + 1);
      const Value& type = tensor_of(values).type;
      state.parts.push_back({region, taints, type.operand, {type.body.begin(), type.body.end()}});
      if (several_processes_ && values.access != Access::kRead) {
        by_hash_[hash_on_host(call, values)] = {call.process_key(), taints};
      }
    } else if (state.parts.empty() && !state.collective) {
      storages_.erase(key);
    }
  }

  // A slice of what `cat` or `stack` made has the values of the argument that it came from.
  void store_pieces(const Call& call, const TensorValues& result, Taints whole) {
    const CallTensor& joined = tensor_of(result);
    const std::vector<JoinedPiece> pieces = joined_pieces(call, inputs_, joined);
    if (pieces.empty()) return;
    // What reads them all meets the last first.
    std::vector<Bringer> order = bringers_;
    std::ranges::stable_partition(order, [&](const Bringer& bringer) {
      return !ledger_.same_source(bringer.taints.worst(), whole.worst());
    });
    const auto pass = [&](Taint taint) { return taint != 0 ? ledger_.pass_on(call, taint, 0) : 0; };
    for (const Bringer& bringer : order) {
      if (bringer.values->tensor >= pieces.size()) continue;
      const JoinedPiece& piece = pieces[bringer.values->tensor];
      const TensorRef ref{0, 0, piece.offset};
      const CallTensor slice{{Tag::kTensor, joined.type.operand, piece.geometry}, &ref};
      const Taints taints{pass(bringer.taints.nan), pass(bringer.taints.inf)};
      storages_[storage_key(call, result)].parts.push_back(
          {slice.region(), taints, joined.type.operand, piece.geometry});
    }
  }

  void exchange(const Call& call) {
    const std::string name(call.op().name);
    NanLedger::Seen seen = NanLedger::seen(call);
    seen.collective =
        mix(std::hash<std::string>()(name), processes_[call.process_key()].collectives[name]++);
    for (const Bringer& bringer : bringers_) {
      const Taint taint = bringer.taints.worst();
      if (ledger_.cause(taint) == NanCause::kUninitialised) continue;
      ledger_.send(call, *bringer.values, seen.collective, ledger_.pass_on(call, taint, 0));
      ledger_.reach(call, taint, true);
    }
    for (const TensorValues& values : call.values) {
      if (values.access == Access::kRead) continue;
      StorageState& state = storages_[storage_key(call, values)];
      state.collective = seen;
      std::erase_if(state.parts, [this](const StorageState::Part& part) {
        return ledger_.cause(part.taints.worst()) == NanCause::kUninitialised;
      });
      // What this rank sends comes back to it.
      if (!bringers_.empty() && state.parts.empty() &&
          ledger_.cause(bringers_.front().taints.worst()) != NanCause::kUninitialised) {
        store(call, values, bringers_.front().taints);
      }
    }
  }

  bool several_processes_;
  NanLedger ledger_;
  RecentMap<StorageState> storages_;
  RecentMap<std::pair<CallKey, Taint>> by_node_{size_t{1} << 16};  // The results of their calls.
  RecentMap<bool> parameters_;
  RecentMap<bool> shared_;  // Storages whose data came from outside torch, or that NumPy has.
  RecentMap<NanLedger::Seen> first_runs_{size_t{1} << 14};
  RecentMap<std::pair<uint64_t, Taints>> by_hash_;
  std::unordered_map<uint64_t, ProcessState> processes_;

  // Of the call being followed.
  std::vector<CallTensor> inputs_;
  std::vector<CallTensor> outputs_;
  std::vector<Bringer> bringers_;
  Taint own_source_ = 0;
};

}  // namespace

NanAnswer find_nan(const std::string& path, Progress& progress) {
  Reader reader(path);
  if (!reader.has_values()) {
    throw TraceError(in_quotes(path) + " holds no values; record it with `torchtap run --values`");
  }
  NanAnswer answer;
  NanSearch search(reader.processes().size() > 1);
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    search.read(*call, answer);
  }
  answer.warnings = reader.warnings();
  search.conclude(answer);
  return answer;
}

}  // namespace torchtap::questions
