#include "adapter/record/replay_recorder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "adapter/compat/cuda_driver.h"
#include "format/format.h"

namespace torchtap::adapter {
namespace {

// A view is scanned again to vouch for an argument within it, if it is at most this many times as
// large. That covers q, k and v in a fused projection, and keeps a scan of a KV cache linear.
constexpr uint64_t kMaxRescanFactor = 4;
// A call that gathers from unknown data beyond this size has its result stored instead, so that a
// data set is neither paged in nor copied.
constexpr uint64_t kMaxGatheredBytes = uint64_t{16} << 20;
// A generator's state is also stored now and then, so that `replay --tensor` need not repeat all
// earlier draws. On the CPU it takes 5 kB.
constexpr uint64_t kMaxChainedDraws = 256;
constexpr uint64_t kMaxChainedBytes = uint64_t{1} << 20;

// A tensor's memory, with what identifies it in the trace.
struct Located {
  StorageEntry* entry;
  Geometry geometry;
  Footprint footprint;
};

std::optional<Located> locate_memory(const TensorMemory& memory) {
  StorageEntry* entry = memory.readable() ? find_storage(&memory.storage()) : nullptr;
  const auto footprint = memory.geometry().footprint();
  if (entry == nullptr || !footprint) return std::nullopt;
  return Located{entry, memory.geometry(), *footprint};
}

// None if the summary is not yet known, or is not that of the plain bytes of the whole tensor.
std::optional<KnownView> view_of(const TensorMemory& memory, const Located& located,
                                 const TensorValues& values) {
  if (!values.checked() || memory.has_lazy_bits()) return std::nullopt;
  const Element element = memory.view().element;
  const bool row_major = located.geometry.is_row_major();
  auto order = static_cast<uint64_t>(element);
  for (size_t dim = 0; dim < memory.sizes().size() && !row_major; ++dim) {
    order = mix(mix(order, memory.sizes()[dim]), memory.strides()[dim]);
  }
  return KnownView{located.footprint,           order,        row_major,     element,
                   located.geometry.item_bytes, values.count, values.summary};
}

// For the same elements in another order. The sums are in float64, so they show a change to one
// element of a large weight.
bool have_same_totals(const Summary& left, const Summary& right, uint64_t count) {
  constexpr double kRounding = 1e-12;
  const double squares = left.sum_of_squares;
  return left.min == right.min && left.max == right.max && left.nans == right.nans &&
         left.positive_infs == right.positive_infs && left.negative_infs == right.negative_infs &&
         std::abs(squares - right.sum_of_squares) <= kRounding * squares &&
         std::abs(left.sum - right.sum) <=
             kRounding * std::sqrt(squares * static_cast<double>(count));
}

bool is_unchanged(const KnownView& view, const TensorMemory& memory, bool strict) {
  if (view.footprint.end > memory.storage().nbytes() || (strict && !view.row_major)) return false;
  const auto size = static_cast<int64_t>(view.footprint.bytes() / view.item_bytes);
  const int64_t stride = 1;
  const uint8_t* first = raw_data_of(memory.storage()) + view.footprint.begin;
  const Summary now = summarise({first, view.element, {&size, 1}, {&stride, 1}}, 1);
  return view.row_major ? now.hash == view.summary.hash
                        : have_same_totals(now, view.summary, view.count);
}

enum class Knowledge : uint8_t { kUnknown, kChanged, kSame, kTrusted, kNeedsRescan };

// Whether the replay has these bytes. For kNeedsRescan, `covering` is the view that would tell.
Knowledge look_up(const ReplayedStorage& storage, const Footprint& footprint,
                  const std::optional<KnownView>& seen, bool strict, KnownView& covering) {
  if (!storage.known.contains(footprint)) return Knowledge::kUnknown;
  const Knowledge fallback = strict ? Knowledge::kUnknown : Knowledge::kTrusted;
  if (!seen) return fallback;
  for (const KnownView& view : storage.views) {
    if (view.footprint != footprint || view.order != seen->order) continue;
    return view.summary.hash == seen->summary.hash ? Knowledge::kSame : Knowledge::kChanged;
  }
  const uint64_t limit = std::max<uint64_t>(kMaxRescanFactor * footprint.bytes(), kAlwaysReadBytes);
  for (const KnownView& view : storage.views) {
    if (view.footprint.gaps != 0 || !view.footprint.covers(footprint)) continue;
    if (!strict && view.footprint == footprint && view.element == seen->element &&
        view.count == seen->count) {
      return have_same_totals(view.summary, seen->summary, view.count) ? Knowledge::kTrusted
                                                                       : Knowledge::kChanged;
    }
    if (view.footprint.bytes() > limit) continue;
    covering = view;
    return Knowledge::kNeedsRescan;
  }
  return fallback;
}

StoredPiece declaration_of(const TensorMemory& memory, const StorageEntry& entry) {
  StoredPiece piece;
  piece.storage = entry.id;
  piece.storage_bytes = memory.storage().nbytes();
  piece.device = {static_cast<uint8_t>(memory.device().type()), memory.device().index()};
  if (memory.device().is_cpu()) {
    piece.misalignment =
        reinterpret_cast<uintptr_t>(raw_data_of(memory.storage())) % kKeptAlignment;
  }
  return piece;
}

// Returns the part of the storage that a replay gets, which is none if it cannot be read now.
Footprint store_contents(const TensorMemory& memory, const Located& located,
                         ReplayRecorder::Store store) {
  StoredPiece piece = declaration_of(memory, *located.entry);
  const Geometry& geometry = located.geometry;
  const uint8_t* first = memory.data();
  at::Tensor on_host;
  if (!memory.on_host()) {
    if (is_capturing_graph(memory.device())) return {};
    try {
      const QuietOperators quiet;
      on_host = memory.alias_of_bytes().cpu();
    } catch (const c10::Error&) {
      return {};
    }
    first = static_cast<const uint8_t*>(on_host.const_data_ptr());
  }
  piece.begin = geometry.begin;
  // A column of a table is stored without the rest.
  if (located.footprint.bytes() > 2 * geometry.numel() * geometry.item_bytes) {
    piece.item_bytes = geometry.item_bytes;
    piece.sizes.assign(geometry.sizes.begin(), geometry.sizes.end());
    piece.strides.assign(geometry.strides.begin(), geometry.strides.end());
    store(std::move(piece), geometry.gather(first));
    return located.footprint;
  }
  piece.sizes = {static_cast<int64_t>(located.footprint.bytes())};
  store(std::move(piece), {first, located.footprint.bytes()});
  return {located.footprint.begin, located.footprint.end};
}

bool is_better_not_read(const TensorMemory& memory, const Located& located) {
  if (ValueRecorder::is_exposed(*located.entry)) return true;
  ReplayMemory replay(summary_epoch());
  return memory.extent_bytes() > kMaxGatheredBytes &&
         !replay.of(*located.entry).known.contains(located.footprint);
}

}  // namespace

void ReplayRecorder::expose(const c10::TensorImpl& tensor) {
  const auto memory = TensorMemory::of(tensor);
  if (const auto located = memory ? locate_memory(*memory) : std::nullopt) {
    ValueRecorder::expose(*located->entry);
  }
}

void ReplayRecorder::address_taken(const c10::TensorImpl& tensor) {
  const auto memory = TensorMemory::of(tensor);
  if (const auto located = memory ? locate_memory(*memory) : std::nullopt) {
    ValueRecorder::drop_cached_summaries(*located->entry);
    ReplayMemory replay(summary_epoch());
    ReplayedStorage& storage = replay.of(*located->entry);
    storage.addressed = true;
    if (!memory->on_host()) storage.forget();
  }
}

// A call nested in another has changed one of its arguments, as the fallback for conjugate tensors
// does. The replay has the change by the time that it comes to the outer call.
void ReplayRecorder::note_change(const StorageEntry& entry) {
  for (OpenCall& outer : std::span(calls_).first(calls_.size() - 1)) {
    if (std::ranges::count(outer.storages, entry.id.load()) != 0) outer.reruns = false;
  }
}

// Tells the size of the storage, unless the trace already has.
void ReplayRecorder::declare(const TensorMemory& memory, Store store) {
  const auto located = locate_memory(memory);
  if (!located) return;
  const uint64_t bytes = memory.storage().nbytes();
  if (ReplayMemory(summary_epoch()).of(*located->entry).bytes == bytes) return;
  store(declaration_of(memory, *located->entry), {});
  ReplayMemory(summary_epoch()).of(*located->entry).bytes = bytes;
}

// Makes sure that a replay has the tensor's elements. With `strict`, nothing is taken on trust.
void ReplayRecorder::provide(const TensorMemory& memory, const TensorValues& values, bool strict,
                             Store store) {
  const auto located = locate_memory(memory);
  if (!located || located->footprint.empty()) return declare(memory, store);
  const std::optional<KnownView> seen = view_of(memory, *located, values);
  KnownView covering;
  Knowledge knowledge{};
  {
    ReplayMemory replay(summary_epoch());
    ReplayedStorage& storage = replay.of(*located->entry);
    strict = strict || ValueRecorder::is_exposed(*located->entry) || (storage.addressed && seen);
    knowledge = look_up(storage, located->footprint, seen, strict, covering);
    if (knowledge == Knowledge::kSame && located->footprint.bytes() == storage.bytes) {
      storage.addressed = false;
    }
  }
  if (knowledge == Knowledge::kSame) return declare(memory, store);
  if (knowledge == Knowledge::kNeedsRescan) {
    knowledge = is_unchanged(covering, memory, strict) ? Knowledge::kTrusted : Knowledge::kChanged;
  }
  if (knowledge == Knowledge::kTrusted) {
    if (seen) ReplayMemory(summary_epoch()).of(*located->entry).add_view(*seen);
    return declare(memory, store);
  }

  // The note is written before other threads learn of it, so it precedes their calls in the trace.
  const Footprint stored = store_contents(memory, *located, store);
  note_change(*located->entry);
  ReplayMemory replay(summary_epoch());
  ReplayedStorage& storage = replay.of(*located->entry);
  if (knowledge == Knowledge::kChanged) storage.forget();
  if (stored.empty()) return;
  storage.bytes = memory.storage().nbytes();
  storage.drop_views(stored);
  storage.known.add(stored);
  if (seen) storage.add_view(*seen);
}

void ReplayRecorder::note_storage_argument(std::span<const c10::IValue> arguments) {
  const auto found = std::ranges::find_if(arguments, &c10::IValue::isStorage);
  storage_given_before_ =
      std::exchange(given_storage_,
                    found == arguments.end() ? nullptr : found->toStorage().unsafeGetStorageImpl());
}

void ReplayRecorder::begin(const OperatorTraits& op, const ValueRecorder& values, bool can_rerun,
                           Store store) {
  calls_.emplace_back().reruns = can_rerun;
  if (op.has(kOperatorKeepsValues)) return;
  OpenCall& call = calls_.back();
  values.for_each_argument([&](const std::optional<TensorMemory>& memory, Use use,
                               const TensorValues& before, bool unseen_kernels) {
    const auto located = memory && memory->plain() ? locate_memory(*memory) : std::nullopt;
    const bool partial = before.has(TensorValues::kPartial);
    if (!memory || !located || (partial && is_better_not_read(*memory, *located))) {
      call.reruns = false;
      return;
    }
    call.storages.push_back(located->entry->id);
    if ((use == Use::kOverwritten && !partial) || use == Use::kReadAfter) {
      return declare(*memory, store);
    }
    provide(*memory, before, unseen_kernels, store);
  });
  if (op.uses_generator && call.reruns) begin_draw(call, values);
}

void ReplayRecorder::begin_draw(OpenCall& call, const ValueRecorder& values) {
  call.generator = values.generator();
  call.state_hash = call.generator ? hash_of_state(*call.generator) : 0;
  if (!call.generator || call.state_hash == 0) {
    call.reruns = false;
    return;
  }
  const auto known =
      ReplayMemory(summary_epoch()).generator(call.generator->unsafeGetGeneratorImpl());
  if (known.state != call.state_hash || known.draws >= kMaxChainedDraws ||
      known.drawn_bytes >= kMaxChainedBytes) {
    call.random_state = state_of(*call.generator);
  }
}

void ReplayRecorder::end_draw(OpenCall& call, uint64_t bytes, Ending& ending) {
  const uint64_t state_hash = call.generator ? hash_of_state(*call.generator) : call.state_hash;
  if (!call.generator || state_hash == call.state_hash) return;
  ReplayMemory replay(summary_epoch());
  ReplayMemory::Generator& known = replay.generator(call.generator->unsafeGetGeneratorImpl());
  if (!call.random_state.empty()) known = {known.number};
  known = {known.number, state_hash, known.draws + 1, known.drawn_bytes + bytes};
  ending.note.generator = known.number;
  ending.random_state = std::move(call.random_state);
}

ReplayRecorder::Ending ReplayRecorder::end(const OperatorTraits& op, const ValueRecorder& values,
                                           bool can_rerun, Store store) {
  if (op.has(kOperatorKeepsValues)) return {};
  OpenCall& call = calls_.back();
  const auto is_plain = [](const ValueRecorder::Output& output) {
    return output.memory && output.memory->plain();
  };
  const bool reruns = call.reruns && can_rerun && std::ranges::all_of(values.outputs(), is_plain);
  uint64_t written_bytes = 0;
  for (const auto& [memory, summary] : values.outputs()) {
    const auto located = memory ? locate_memory(*memory) : std::nullopt;
    if (!memory || !located) continue;
    const Footprint& footprint = located->footprint;
    const bool is_result = summary.access == Access::kResult;
    written_bytes += footprint.bytes();
    if (!is_result) note_change(*located->entry);
    if (op.wraps_memory && op.delivers_values && memory->foreign() &&
        &memory->storage() != storage_given_before_) {
      ValueRecorder::expose(*located->entry);
    }
    if (!reruns && is_result) continue;

    ReplayMemory replay(summary_epoch());
    ReplayedStorage& storage = replay.of(*located->entry);
    storage.drop_views(footprint);
    if (!memory->plain()) {
      storage.forget();
    } else if (!reruns) {
      storage.known.remove(footprint);
    } else {
      storage.bytes = std::max(storage.bytes.value_or(0), footprint.end);
      storage.known.add(footprint);
      if (const auto view = view_of(*memory, *located, summary)) storage.add_view(*view);
    }
  }

  Ending ending;
  ending.note.from_store = !reruns && !op.hands_on;
  if (reruns) end_draw(call, written_bytes, ending);
  // What a collective writes is still on its way, and is stored when a call first reads it.
  if (reruns || op.has(kOperatorCollective)) return ending;
  for (const auto& [memory, summary] : values.outputs()) {
    if (!memory || !memory->plain() || summary.has(TensorValues::kPartial)) continue;
    // So is the result of a copy from a device that does not block.
    if (memory->on_host() && summary.state == TensorValues::State::kDeferred) continue;
    provide(*memory, summary, true, store);
  }
  return ending;
}

}  // namespace torchtap::adapter
