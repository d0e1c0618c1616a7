#include "core/replay/replayer.h"

#include <algorithm>

#include "base/text/strings.h"
#include "core/reader/tensor_text.h"
#include "core/replay/blob_reader.h"

namespace torchtap::replay {
namespace {

constexpr size_t kMaxGaps = 8;
constexpr size_t kMaxCheckedViews = 16;

bool is_number(const Value& value) { return value.tag >= Tag::kBool && value.tag <= Tag::kComplex; }

std::string result_text(const Call& call, const Value& value) {
  std::string text;
  if (value.tag == Tag::kTensor) append_tensor_type(text, value, call.header());
  if (value.tag == Tag::kFloat) append_float(text, value.real());
  if (value.tag == Tag::kInt) append_integer(text, value.integer());
  if (value.tag == Tag::kComplex) append_complex(text, value.real(), value.imaginary());
  if (value.tag == Tag::kBool) text = value.operand != 0 ? "True" : "False";
  if (value.is_sequence()) text = counted(value.operand, "item");
  return text.empty() ? "no tensor" : text;
}

}  // namespace

std::string difference_in_kind(const Call& call, Words replayed, bool numbers) {
  ValueReader left(call.results->values);
  ValueReader right(replayed);
  while (!left.done() && !right.done()) {
    const Value then = left.value();
    const Value now = right.value();
    bool same = then.tag == now.tag;
    if (same && then.tag == Tag::kTensor) {
      same = then.tensor().dtype == now.tensor().dtype &&
             std::ranges::equal(then.sizes(), now.sizes());
    } else if (same && (numbers || !is_number(then))) {
      same = then.operand == now.operand && std::ranges::equal(then.body, now.body);
    }
    if (!same) {
      return concat({"it returns ", result_text(call, now), ", not ", result_text(call, then)});
    }
  }
  return left.done() && right.done() ? "" : "it returns another number of results";
}

// The storage, with room up to `end`.
Replayer::HeldStorage& Replayer::hold(uint64_t key, DeviceCode device, uint64_t end) {
  const Plan::StorageFacts facts = plan_.facts_of(key);
  if (end > facts.bytes) {
    throw CallFailure(ExecutorFailure::kRefused, "a tensor lies outside its storage");
  }
  HeldStorage& held = storages_[key];
  const uint64_t bytes = held.storage ? executor_.size_of(held.storage) : 0;
  if (held.storage && bytes >= end) return held;
  Storage larger = executor_.allocate(device, facts.bytes, facts.misalignment);
  if (held.storage) executor_.copy(held.storage, {0, bytes}, larger, 0);
  held.storage = std::move(larger);
  return held;
}

std::optional<LiveTensor> Replayer::find(const Operand& operand) const {
  if (operand.footprint.empty()) return LiveTensor{operand, {}};
  const auto held = storages_.find(operand.storage);
  if (held == storages_.end() || !held->second.known.contains(operand.footprint)) {
    return std::nullopt;
  }
  return LiveTensor{operand, held->second.storage};
}

void Replayer::note_gap(const std::string& reason) {
  if (gaps_.size() < kMaxGaps && !contains(gaps_, reason)) gaps_.push_back(reason);
}

void Replayer::load(const Step& step, const StoredPiece& piece) {
  if (piece.footprint.empty()) return;
  const uint64_t key = step.key_of(piece);
  try {
    require_blob(path_, step.call, piece.blob);
    HeldStorage& held = hold(key, piece.device, piece.footprint.end);
    held.hashes.clear();
    if (piece.geometry().is_row_major()) {
      HostBytes bytes = executor_.map(held.storage, piece.footprint, false);
      read_blob(path_, step.call, piece.blob, {bytes.first(), piece.blob.bytes});
      executor_.write_back(bytes, piece.footprint);
    } else {
      std::vector<uint8_t> elements(piece.blob.bytes);
      read_blob(path_, step.call, piece.blob, elements);
      executor_.scatter(elements, piece.geometry(), piece.footprint, held.storage);
    }
    return held.known.add(piece.footprint);
  } catch (const MissingData& missing) {
    note_gap(missing.what());
  } catch (const CallFailure& failure) {
    executor_.require_device(piece.device, step.call.header());
    note_gap(concat({"stored data could not be loaded: ", failure.what()}));
  }
  if (const auto held = storages_.find(key); held != storages_.end()) {
    held->second.known.remove(piece.footprint);
  }
}

std::vector<uint8_t> Replayer::random_state(const Step& step) {
  const Blob& blob = step.call.replay.random_state;
  if (!step.draws()) return {};
  if (blob.place == Blob::Place::kNone) return generators_[step.generator_key()];
  try {
    require_blob(path_, step.call, blob);
    std::vector<uint8_t> state(blob.bytes);
    read_blob(path_, step.call, blob, state);
    return state;
  } catch (const MissingData& missing) {
    note_gap(missing.what());
    return {};
  }
}

void Replayer::assign(const Operand& operand, const LiveTensor& source) {
  if (operand.footprint.empty()) return;
  const std::vector<uint8_t> elements = executor_.gather(source);
  HeldStorage& held = hold(operand.storage, operand.device(), operand.footprint.end);
  executor_.scatter(elements, operand.geometry, operand.footprint, held.storage);
  held.known.add(operand.footprint);
}

void Replayer::check_arguments(const Step& step, Outcome& outcome) {
  for (const auto& [operand, is_read, is_written, values] : step.inputs) {
    if (!operand || !is_read || values == nullptr || !values->checked() ||
        values->has(TensorValues::kUninitialised) || operand->footprint.empty()) {
      continue;
    }
    HeldStorage& held = storages_.at(operand->storage);
    if (std::ranges::count(held.hashes, values->summary.hash) != 0) continue;
    const Summary summary = executor_.summarise({*operand, held.storage});
    if (summary.hash != values->summary.hash) {
      outcome.arguments_differ = true;
      if (!outcome.mismatch) outcome.mismatch = {*values, summary};
    } else if (held.hashes.size() < kMaxCheckedViews) {
      held.hashes.push_back(summary.hash);
    }
  }
}

// Takes over the storage of a result, unless the replay already has something there.
void Replayer::keep(const Step& step, const Step::Product& product, const LiveTensor& made) {
  const Operand& operand = product.operand;
  HeldStorage& held = storages_[operand.storage];
  const auto is_on_it = [&](const Step::Input& input) {
    const auto other = input.operand ? storages_.find(input.operand->storage) : storages_.end();
    return other != storages_.end() && other->second.storage.get() == made.storage.get();
  };
  const bool is_new = !held.storage && std::ranges::none_of(step.inputs, is_on_it);
  if (made.operand.has_layout_of(operand) && (is_new || held.storage.get() == made.storage.get())) {
    held.storage = made.storage;
  } else {
    assign(operand, made);
  }
}

void Replayer::check(const Step::Product& product, Outcome& outcome) {
  if (!product.values->checked()) {
    ++outcome.unchecked;
    return;
  }
  HeldStorage& held = storages_[product.operand.storage];
  const Summary summary = executor_.summarise({product.operand, held.storage});
  if (summary.hash == product.values->summary.hash) {
    ++outcome.checked;
    held.hashes.push_back(summary.hash);
  } else if (!product.is_checked()) {
    ++outcome.unchecked;  // A workspace, of which the kernel fills only a part.
  } else {
    ++outcome.checked;
    if (!outcome.mismatch) outcome.mismatch = {*product.values, summary};
  }
}

// The storage of each tensor argument.
std::vector<Storage> Replayer::storages_for(const Step& step) {
  const Call& call = step.call;
  // Room is made first, because that can replace a storage that two arguments share.
  for (const auto& [operand, is_read, is_written, values] : step.inputs) {
    if (!is_read && !is_written) continue;
    if (!operand) throw CallFailure(ExecutorFailure::kRefused, "a tensor is invalid");
    hold(operand->storage, operand->device(),
         operand->footprint.empty() ? 0 : operand->footprint.end);
  }
  std::vector<Storage> storages;
  for_each_tensor(call.arguments->values, [&](const Value& type) {
    const auto& [operand, is_read, is_written, values] = step.inputs[storages.size()];
    if (operand && (is_read || is_written)) {
      return storages.push_back(storages_.at(operand->storage).storage);
    }
    storages.push_back(executor_.allocate_for(call, type, type.tensor().device));
  });
  return storages;
}

void Replayer::run(const Step& step, Outcome& outcome) {
  const Call& call = step.call;
  executor_.require_support(call);
  const std::vector<Storage> storages = storages_for(step);
  std::vector<ExecutorTensor> tensors;
  tensors.reserve(storages.size());
  for (size_t index = 0; index < storages.size(); ++index) {
    const bool is_used = step.inputs[index].is_read || step.inputs[index].is_written;
    tensors.push_back({storages[index].get(), is_used ? call.inputs[index].offset : 0});
  }
  if (checks_) check_arguments(step, outcome);

  const std::vector<uint8_t> state = random_state(step);
  if (step.draws() && state.empty()) {
    outcome.kind = Outcome::Kind::kLacksData;
    return lose_products(step);
  }
  CallResults results = executor_.run(call, call.arguments->values, tensors, call.settings, state);
  if (step.draws()) generators_[step.generator_key()] = std::move(results.random_state);
  outcome.message = difference_in_kind(call, results.values, false);
  if (!outcome.message.empty()) {
    outcome.kind = Outcome::Kind::kDiffers;
    return lose_products(step);
  }

  for (const Step::Product& product : step.products) {
    if (product.result) keep(step, product, results.tensors[*product.result]);
    HeldStorage& held = storages_[product.operand.storage];
    held.known.add(product.operand.footprint);
    held.hashes.clear();
  }
  if (checks_) {
    for (const Step::Product& product : step.products) check(product, outcome);
    outcome.message = difference_in_kind(call, results.values, true);
    if (call.outputs.empty()) outcome.checked += call.results->value_count;
  }
  const bool differs = outcome.mismatch || !outcome.message.empty();
  outcome.kind = differs ? Outcome::Kind::kDiffers : Outcome::Kind::kReproduced;
}

bool Replayer::has_arguments(const Step& step) const {
  return std::ranges::all_of(step.inputs, [&](const Step::Input& input) {
    if (!input.operand || !(input.is_read || input.is_written)) return true;
    // A storage of no size has never been declared. One that is too small is for run() to refuse.
    const uint64_t bytes = plan_.facts_of(input.operand->storage).bytes;
    if (input.operand->footprint.empty()) return true;
    if (input.operand->footprint.end > bytes) return bytes != 0;
    return !input.is_read || find(*input.operand);
  });
}

void Replayer::lose_products(const Step& step) {
  if (step.draws()) generators_.erase(step.generator_key());
  for (const Step::Product& product : step.products) {
    const auto held = storages_.find(product.operand.storage);
    // A stored call may return what the calls nested in it have computed.
    const bool is_kept = step.kind != Step::Kind::kRun && product.values->access == Access::kResult;
    if (held == storages_.end() || is_kept) continue;
    held->second.known.remove(product.operand.footprint);
    held->second.hashes.clear();
  }
}

Outcome Replayer::carry_out(const Step& step) {
  Outcome outcome;
  if (step.kind != Step::Kind::kRun) {
    lose_products(step);
  } else if (!has_arguments(step)) {
    outcome.kind = Outcome::Kind::kLacksData;
    lose_products(step);
  } else {
    try {
      run(step, outcome);
    } catch (const CallFailure& failure) {
      const bool refused = failure.kind() == ExecutorFailure::kRefused;
      outcome.kind = refused ? Outcome::Kind::kRefused : Outcome::Kind::kRaised;
      outcome.message = failure.what();
      lose_products(step);
    }
  }
  for (const StoredPiece& piece : step.call.stored) load(step, piece);
  return outcome;
}

void Replayer::release(const Step& step, size_t position) {
  const auto release_if_unused = [&](uint64_t key) {
    if (plan_.facts_of(key).last_use <= position) storages_.erase(key);
  };
  for (const Step::Input& input : step.inputs) {
    if (input.operand) release_if_unused(input.operand->storage);
  }
  for (const Step::Product& product : step.products) release_if_unused(product.operand.storage);
  for (const StoredPiece& piece : step.call.stored) release_if_unused(step.key_of(piece));
}

}  // namespace torchtap::replay
