#include "adapter/record/value_recorder.h"

#include <algorithm>
#include <cstdlib>

#include "adapter/compat/graph_capture.h"
#include "adapter/record/current_settings.h"
#include "adapter/record/program.h"
#include "format/format.h"

namespace torchtap::adapter {
namespace {

// Arguments up to these sizes are never cached: see Note [Reading arguments again]. The larger
// limit is for storages that cannot be resized, which NumPy may share.
constexpr size_t kAlwaysReadBytes = size_t{16} << 10;
constexpr size_t kAlwaysReadSharedBytes = size_t{1} << 20;
constexpr size_t kCachedSummaries = 8192;
// Foreign memory beyond these sizes may be a mapped data set, and is not read when it enters torch
// or leaves again unchanged. The second limit is higher because no later call may read it.
constexpr size_t kMaxWrappedBytes = size_t{1} << 20;
constexpr size_t kMaxHandedBackBytes = size_t{16} << 20;

// StorageEntry::contents holds two flags of TensorValues, and above them a count of writes.
constexpr uint64_t kContentFlags = TensorValues::kUninitialised | TensorValues::kProduced;
constexpr uint64_t kOneWrite = 8;

constinit std::atomic<uint64_t> summaries_forgotten = 0;

// Only uninitialised memory is sampled, to notice when something outside torch has filled it.
uint64_t change_contents(StorageEntry& entry, c10::StorageImpl& storage, uint64_t set,
                         uint64_t clear) {
  const auto contents = static_cast<uint32_t>(
      ((entry.contents.load(std::memory_order_relaxed) & ~clear) | set) + kOneWrite);
  entry.contents.store(contents, std::memory_order_relaxed);
  entry.sample.store((contents & TensorValues::kUninitialised) != 0 ? sample_of(storage) : 0,
                     std::memory_order_relaxed);
  return contents;
}

void copy_summary(const TensorValues& from, TensorValues& to) {
  to.state = from.state;
  to.count = from.count;
  to.ticket = from.ticket;
  to.summary = from.summary;
}

// Whether it lies in foreign memory that no call has written, as a mapped file does.
bool is_foreign_data(const TensorMemory& memory) {
  if (!memory.foreign()) return false;
  const StorageEntry* entry = find_storage(&memory.storage());
  return entry == nullptr ||
         (entry->contents.load(std::memory_order_relaxed) & TensorValues::kProduced) == 0;
}

}  // namespace

void forget_summaries() { ++summaries_forgotten; }

void expect_outside_write(const at::Tensor& tensor) {
  const auto memory = TensorMemory::of(*tensor.unsafeGetTensorImpl());
  if (!memory || memory->device().is_cpu()) return;
  if (StorageEntry* entry = find_storage(&memory->storage())) {
    change_contents(*entry, memory->storage(), TensorValues::kProduced,
                    TensorValues::kUninitialised);
  }
}

ValueRecorder::ValueRecorder()
    : host_is_device_(std::getenv("TORCHTAP_SCAN_AS_DEVICE") != nullptr) {}

ValueRecorder::Tensor ValueRecorder::inspect(const SeenTensor& seen) {
  const c10::TensorImpl& impl = *seen.impl();
  const c10::VariableVersion& version = impl.version_counter();
  // Asking a view whether it is a leaf can rebuild its grad_fn.
  const bool parameter = impl.autograd_meta() != nullptr && !seen.tensor->is_view() &&
                         impl.requires_grad() && seen.tensor->is_leaf();
  return {TensorMemory::of(impl), &impl, seen.geometry,
          version.enabled() ? version.current_version() : 0, parameter};
}

bool ValueRecorder::on_host(const TensorMemory& memory) const {
  return memory.device().is_cpu() && !host_is_device_;
}

void ValueRecorder::summarise(const TensorMemory& memory, bool checks_alarm, TensorValues& values) {
  values.count = memory.count();
  if (on_host(memory) || values.count == 0) {
    values.summary = memory.scan();
    values.state = TensorValues::State::kChecked;
  } else {
    values.ticket = queue_.add(memory, checks_alarm);
    values.state =
        values.ticket != 0 ? TensorValues::State::kDeferred : TensorValues::State::kUnchecked;
  }
}

// The cache slot for the summary of `tensor`, or null if it is always scanned. Sets `key` to what a
// valid slot must hold.
ValueRecorder::CachedSummary* ValueRecorder::cache_slot(const Tensor& tensor,
                                                        const StorageEntry& entry, uint64_t& key) {
  if (!tensor.memory || !tensor.memory->plain()) return nullptr;
  const TensorMemory& memory = *tensor.memory;
  const bool shared = memory.device().is_cpu() && !memory.storage().resizable();
  const size_t limit = shared ? kAlwaysReadSharedBytes : on_host(memory) ? kAlwaysReadBytes : 0;
  if (memory.extent_bytes() <= limit) return nullptr;
  if (cache_.empty()) cache_.resize(kCachedSummaries);
  const uint64_t slot = mix(entry.id.load(std::memory_order_relaxed), tensor.geometry);
  const uint64_t contents = entry.contents.load(std::memory_order_relaxed);
  key = mix(slot + summaries_forgotten.load(std::memory_order_relaxed),
            contents << 32 | tensor.version);
  if (memory.device().is_cpu()) key = mix(key, memory.sample());
  return &cache_[slot % kCachedSummaries];
}

// Notes what is known of an argument without a scan. Returns the entry of its storage, if any.
StorageEntry* ValueRecorder::look_at(Argument& argument, const CallTraits& traits) {
  const Tensor& tensor = argument.tensor;
  argument.before.tensor = argument.index;
  if (!tensor.memory) return nullptr;
  c10::StorageImpl& storage = tensor.memory->storage();
  StorageEntry* entry = find_storage(&storage);
  uint64_t contents = 0;
  if (entry != nullptr) {
    contents = entry->contents.load(std::memory_order_relaxed);
    // Compiled kernels bypass the dispatcher, so they may have written to any buffer in their
    // region.
    if (traits.compiled || ((contents & TensorValues::kUninitialised) != 0 &&
                            sample_of(storage) != entry->sample.load(std::memory_order_relaxed))) {
      contents = change_contents(*entry, storage, 0, TensorValues::kUninitialised);
    }
  }
  argument.before.flags =
      (contents & kContentFlags) | (tensor.parameter ? TensorValues::kParameter : 0);
  return entry;
}

void ValueRecorder::read(Argument& argument, const CallTraits& traits) {
  const StorageEntry* entry = look_at(argument, traits);
  const Tensor& tensor = argument.tensor;
  if (!tensor.memory) return;
  uint64_t key = 0;
  CachedSummary* cached = entry != nullptr && !traits.compiled && !traits.backward_root
                              ? cache_slot(tensor, *entry, key)
                              : nullptr;
  TensorValues& values = argument.before;
  argument.from_cache =
      cached != nullptr && cached->key == key &&
      (cached->values.checked() || queue_.last_ticket() - cached->values.ticket < kLiveTickets / 4);
  if (argument.from_cache) return copy_summary(cached->values, values);
  summarise(*tensor.memory, traits.backward_root, values);
  if (cached != nullptr && values.state != TensorValues::State::kUnchecked) *cached = {key, values};
}

void ValueRecorder::summarise_part(const Argument& argument, TensorValues& values) {
  values.flags |= TensorValues::kPartial;
  const std::optional<TensorMemory>& whole = argument.tensor.memory;
  if (!whole || !whole->readable()) return;
  if (on_host(*whole)) {
    const std::vector<uint8_t> part = argument.part->copy_from(whole->data());
    values.count = whole->count_of(part.size() / c10::elementSize(whole->type()));
    values.summary = whole->scan(part);
    values.state = TensorValues::State::kChecked;
  } else if (const at::Tensor part = argument.part->gather(*whole); part.defined()) {
    if (const auto memory = TensorMemory::of(*part.unsafeGetTensorImpl())) {
      summarise(*memory, false, values);
    }
  }
}

// See Note [Reading what a call touches]. False if the argument is to be read whole.
[[gnu::noinline]] bool ValueRecorder::begin_part(const OperatorTraits& op,
                                                 std::span<const c10::IValue> arguments,
                                                 Argument& argument, const CallTraits& traits) {
  const Tensor& tensor = argument.tensor;
  if (!tensor.memory || !is_small_part(0, *tensor.memory)) return false;
  const TensorMemory& memory = *tensor.memory;
  if (op.has(kOperatorReadsOut)) {
    if (memory.extent_bytes() <= kMaxHandedBackBytes || !is_foreign_data(memory)) return false;
  } else if (tensor.parameter && (argument.use != Use::kRead || !is_foreign_data(memory))) {
    return false;
  } else if (op.indexing == Indexing::kResult) {
    argument.gathered = true;
  } else {
    argument.part = TouchedPart::of(op, arguments, memory, on_host(memory));
    if (!argument.part) return false;
    if (argument.part->overwritten()) argument.use = Use::kOverwritten;
  }
  look_at(argument, traits);
  argument.before.flags |= TensorValues::kPartial;
  if (argument.part && argument.use != Use::kOverwritten) summarise_part(argument, argument.before);
  return true;
}

// `result` is null if the call raised.
void ValueRecorder::end_gather(Argument& argument, const TensorValues* result,
                               const CallTraits& traits) {
  const std::optional<TensorMemory>& memory = argument.tensor.memory;
  if (result == nullptr || !memory) return;
  if (memory->readable() && !is_small_part(result->count / memory->count_of(1), *memory)) {
    return read(argument, traits);
  }
  copy_summary(*result, argument.before);
}

// Whether the open call is a copy from a device that returns before `tensor` has its values.
bool ValueRecorder::is_arriving(const Tensor& tensor) const {
  if (!calls_.back().non_blocking || !tensor.memory || !tensor.memory->device().is_cpu())
    return false;
  const std::optional<TensorMemory>& source = arguments_.back().tensor.memory;
  return source && !source->device().is_cpu();
}

// Makes the same values on the device, and summarises those. Lists of copies stay unchecked.
[[gnu::noinline]] void ValueRecorder::summarise_arriving(const Tensor& tensor,
                                                         TensorValues& values) {
  const std::optional<TensorMemory>& source = arguments_.back().tensor.memory;
  if (!source || !tensor.memory || arguments_.size() - calls_.back().first_argument > 2 ||
      is_capturing_graph(source->device())) {
    return;
  }
  at::Tensor same;
  try {
    const QuietOperators quiet;
    same = source->alias().to(tensor.memory->type()).expand(tensor.memory->sizes());
  } catch (const c10::Error&) {
    return;  // The device is out of memory.
  }
  if (const auto memory = TensorMemory::of(*same.unsafeGetTensorImpl()))
    summarise(*memory, false, values);
}

// Records a write that sets and clears flags of the storage, and returns the tensor's new summary.
TensorValues ValueRecorder::written(const Tensor& tensor, uint64_t set, uint64_t clear, bool scans,
                                    bool caches) {
  TensorValues values;
  if (!tensor.memory || !tensor.memory->readable()) return values;
  c10::StorageImpl& storage = tensor.memory->storage();
  StorageEntry* entry = find_storage(&storage);
  uint64_t contents = set;
  if (entry != nullptr) contents = change_contents(*entry, storage, set, clear);
  if (scans && is_arriving(tensor)) [[unlikely]] {
    summarise_arriving(tensor, values);
  } else if (scans) {
    summarise(*tensor.memory, tensor.parameter, values);
  }
  uint64_t key = 0;
  if (entry != nullptr && caches && values.state != TensorValues::State::kUnchecked) {
    if (CachedSummary* cached = cache_slot(tensor, *entry, key)) *cached = {key, values};
  }
  values.flags = (contents & kContentFlags) | (tensor.parameter ? TensorValues::kParameter : 0);
  return values;
}

void ValueRecorder::begin(const OperatorTraits& op, std::span<const c10::IValue> arguments,
                          std::span<const SeenTensor> tensors, std::span<const Use> uses,
                          CallTraits traits) {
  OpenCall& call = calls_.emplace_back(OpenCall{arguments_.size(), traits, {}, 0});
  call.non_blocking = op.non_blocking && arguments[*op.non_blocking].isBool() &&
                      arguments[*op.non_blocking].toBool();
  if (op.uses_generator) call.generator = generator_of(arguments);
  if (call.generator) call.random_state = hash_of_state(*call.generator);

  // Each argument and result has at most two summaries.
  for (size_t index = 0; index < std::min(tensors.size(), kMaxCallValues / 4); ++index) {
    Use use = uses[index];
    if (use == Use::kIgnored) {
      if (!traits.backward_root && (!traits.gradient || op.allocates)) continue;
      use = Use::kRead;
    }
    Argument& argument = arguments_.emplace_back();
    argument.tensor = inspect(tensors[index]);
    argument.index = static_cast<uint32_t>(index);
    argument.use = use;
    const bool may_skip =
        op.has(kOperatorReadsOut) || (index == 0 && op.indexing != Indexing::kNone);
    if (may_skip && begin_part(op, arguments, argument, traits)) continue;
    if (use != Use::kOverwritten) read(argument, traits);
  }
}

TensorValues ValueRecorder::end_write(Argument& argument, bool in_flight,
                                      const CallTraits& traits) {
  const bool overwritten = argument.use == Use::kOverwritten;
  TensorValues values;
  if (argument.part) {
    // The rest of the tensor is unread, and may still hold what it held before any call.
    values = written(argument.tensor, 0, 0, false, false);
    summarise_part(argument, values);
  } else {
    const std::optional<TensorMemory>& memory = argument.tensor.memory;
    const bool whole = memory && memory->readable() && memory->fills_storage();
    values = written(argument.tensor, TensorValues::kProduced,
                     in_flight || (overwritten && whole) ? TensorValues::kUninitialised : 0,
                     !in_flight, !traits.compiled);
  }
  values.tensor = argument.index;
  values.access = Access::kWritten;
  if (overwritten) values.flags &= ~TensorValues::kUninitialised;
  return values;
}

void ValueRecorder::end(const OperatorTraits& op, std::span<const SeenTensor> results) {
  const OpenCall& call = calls_.back();
  const auto arguments = std::span(arguments_).subspan(call.first_argument);
  const bool drew = call.generator && hash_of_state(*call.generator) != call.random_state;
  random_state_ = drew ? call.random_state : 0;
  // No setting changes what a pointwise operator or a view gives, and those are most calls.
  if (!op.has(kOperatorPointwise | kOperatorKeepsValues)) settings_ = current_settings().pack();
  alarming_ = false;
  ended_.clear();

  const bool in_flight = op.has(kOperatorCollective);
  for (Argument& argument : arguments) {
    if (argument.use == Use::kRead) continue;
    // `out=` may have resized it.
    const auto returned = std::ranges::find(results, argument.tensor.impl, &SeenTensor::impl);
    if (returned != results.end() && !argument.part) {
      argument.tensor = inspect(*returned);
    } else {
      ++argument.tensor.version;
    }
    const TensorValues& values = ended_.emplace_back(end_write(argument, in_flight, call.traits));
    alarming_ |= argument.tensor.parameter && !values.has(TensorValues::kUninitialised) &&
                 values.non_finite() > argument.before.non_finite();
  }
  end_results(op, results.first(std::min(results.size(), kMaxCallValues / 4)), call);

  const bool wrote_non_finite = std::ranges::any_of(ended_, &TensorValues::non_finite);
  const size_t outputs = ended_.size();
  for (Argument& argument : arguments) {
    if (argument.use == Use::kOverwritten) continue;
    if (argument.gathered) {
      end_gather(argument, outputs == 1 && !results.empty() ? ended_.data() : nullptr, call.traits);
    }
    const std::optional<TensorMemory>& memory = argument.tensor.memory;
    if (wrote_non_finite && argument.from_cache && argument.use == Use::kRead &&
        argument.before.non_finite() == 0 && memory && memory->readable()) {
      summarise(*memory, false, argument.before);
    }
    ended_.push_back(argument.before);
    alarming_ |= call.traits.backward_root && argument.before.non_finite() != 0;
  }
  std::rotate(ended_.begin(), ended_.begin() + static_cast<ptrdiff_t>(outputs), ended_.end());
  unwind(calls_.size() - 1);
}

void ValueRecorder::end_results(const OperatorTraits& op, std::span<const SeenTensor> results,
                                const OpenCall& call) {
  if ((op.has(kOperatorKeepsValues) && !op.allocates) || op.has(kOperatorReadsOut)) return;
  const auto arguments = std::span(arguments_).subspan(call.first_argument);
  for (size_t index = 0; index < results.size(); ++index) {
    const SeenTensor& result = results[index];
    if (op.allocates) {
      written(inspect(result), TensorValues::kUninitialised, 0, false, false);
      continue;
    }
    const bool is_argument = std::ranges::any_of(arguments, [&](const Argument& argument) {
      return argument.use != Use::kRead && argument.tensor.impl == result.impl();
    });
    if (is_argument) continue;
    const uint64_t scratch = op.has_scratch && index > 0 ? TensorValues::kUninitialised : 0;
    Tensor tensor = inspect(result);
    tensor.parameter = false;
    const bool skips = op.wraps_memory && tensor.memory && tensor.memory->foreign() &&
                       tensor.memory->extent_bytes() > kMaxWrappedBytes;
    TensorValues& values = ended_.emplace_back(
        written(tensor, skips ? 0 : TensorValues::kProduced | scratch, TensorValues::kUninitialised,
                !skips && !op.has(kOperatorCollective), !call.traits.compiled));
    if (skips) values.flags |= TensorValues::kPartial;
    values.tensor = static_cast<uint32_t>(index);
    values.access = Access::kResult;
  }
}

void ValueRecorder::unwind(size_t depth) {
  if (depth >= calls_.size()) return;
  arguments_.resize(calls_[depth].first_argument);
  calls_.resize(depth);
}

bool ValueRecorder::made_non_finite() const {
  bool read_nan = false;
  bool read_inf = false;
  for (const TensorValues& values : ended_) {
    if (values.access == Access::kRead) {
      read_nan |= values.summary.nans != 0;
      read_inf |= values.infs() != 0;
    } else if (!read_nan && !values.has(TensorValues::kUninitialised) &&
               (values.summary.nans != 0 || (!read_inf && values.infs() != 0))) {
      return true;
    }
  }
  return false;
}

}  // namespace torchtap::adapter
