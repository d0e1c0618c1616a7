#include "adapter/record/value_recorder.h"

#include <algorithm>

#include "adapter/device/scan_threads.h"
#include "adapter/record/arrivals.h"
#include "adapter/record/current_settings.h"
#include "adapter/record/observer.h"
#include "adapter/record/program.h"
#include "adapter/record/thread_recorder.h"
#include "format/format.h"

namespace torchtap::adapter {
namespace {

// Takes the place of kAlwaysReadBytes for storages that cannot be resized, which NumPy may share:
// see Note [Reading arguments again].
constexpr size_t kAlwaysReadSharedBytes = size_t{1} << 20;
// Foreign memory beyond these sizes may be a mapped data set, and is not read when it enters torch
// or leaves again unchanged. The second limit is higher because no later call may read it.
constexpr size_t kMaxWrappedBytes = size_t{1} << 20;
constexpr size_t kMaxHandedBackBytes = size_t{16} << 20;

// StorageEntry::contents holds kExposed, two flags of TensorValues, and then a count of writes.
constexpr uint32_t kExposed = 1;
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

// Whether it lies in foreign memory that no call has written, as a mapped file does.
bool is_foreign_data(const TensorMemory& memory) {
  if (!memory.foreign()) return false;
  const StorageEntry* entry = find_storage(&memory.storage());
  return entry == nullptr ||
         (entry->contents.load(std::memory_order_relaxed) & TensorValues::kProduced) == 0;
}

}  // namespace

void forget_summaries() { ++summaries_forgotten; }

uint64_t summary_epoch() { return summaries_forgotten.load(std::memory_order_relaxed); }

void ValueRecorder::expose(StorageEntry& entry) { entry.contents |= kExposed; }

bool ValueRecorder::is_exposed(const StorageEntry& entry) {
  return (entry.contents.load(std::memory_order_relaxed) & kExposed) != 0;
}

void ValueRecorder::drop_cached_summaries(StorageEntry& entry) { entry.contents += kOneWrite; }

void expect_outside_write(const at::Tensor& tensor) {
  if (ThreadRecorder* thread = recorder_of_this_thread_if_any()) thread->address_taken(tensor);
  const auto memory = TensorMemory::of(*tensor.unsafeGetTensorImpl());
  if (!memory || memory->device().is_cpu()) return;
  if (StorageEntry* entry = find_storage(&memory->storage())) {
    change_contents(*entry, memory->storage(), TensorValues::kProduced,
                    TensorValues::kUninitialised);
  }
}

ValueRecorder::Tensor ValueRecorder::inspect(const SeenTensor& seen) {
  const c10::TensorImpl& impl = *seen.impl();
  const c10::VariableVersion& version = impl.version_counter();
  // Asking a view whether it is a leaf can rebuild its grad_fn.
  const bool parameter = impl.autograd_meta() != nullptr && !seen.tensor->is_view() &&
                         impl.requires_grad() && seen.tensor->is_leaf();
  return {TensorMemory::of(impl), &impl, seen.geometry,
          version.enabled() ? version.current_version() : 0, parameter};
}

// Changes whenever the tensor's memory is known to have been written.
uint64_t ValueRecorder::contents_key(const Tensor& tensor, const StorageEntry& entry) {
  const uint64_t contents = entry.contents.load(std::memory_order_relaxed);
  return mix(mix(entry.id.load(std::memory_order_relaxed), summary_epoch()),
             contents << 32 | tensor.version);
}

bool ValueRecorder::reads_large_cpu_tensor() const {
  bool large = false;
  for (const Argument& argument : std::span(arguments_).subspan(calls_.back().first_argument)) {
    const std::optional<TensorMemory>& memory = argument.tensor.memory;
    if (!memory || !memory->plain() || !memory->device().is_cpu() || memory->numel() == 0) {
      return false;
    }
    large |= argument.use != Use::kOverwritten && memory->numel() >= kParallelElements;
  }
  return large;
}

void ValueRecorder::summarise(const Tensor& tensor, const StorageEntry* entry, Staging how,
                              TensorValues& values) {
  if (!tensor.memory) return;
  if (!tensor.memory->on_host()) return stage(tensor, entry, how, values);
  values.count = tensor.memory->count();
  values.summary = tensor.memory->scan();
  values.state = TensorValues::State::kChecked;
}

// The cache slot for the summary of `tensor`, or null if it is always scanned. Sets `key` to what a
// valid slot must hold.
SummaryCache::Slot* ValueRecorder::cache_slot(const Tensor& tensor, const StorageEntry& entry,
                                              uint64_t& key) {
  if (!tensor.memory || !tensor.memory->plain() || !tensor.memory->on_host()) return nullptr;
  const TensorMemory& memory = *tensor.memory;
  const size_t limit = memory.storage().resizable() ? kAlwaysReadBytes : kAlwaysReadSharedBytes;
  if (memory.extent_bytes() <= limit || is_exposed(entry)) return nullptr;
  const uint64_t view = mix(entry.id.load(std::memory_order_relaxed), tensor.geometry);
  key = mix(mix(view, contents_key(tensor, entry)), memory.sample());
  return &cache_.slot_of(view, entry);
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
    const bool uninitialised = (contents & TensorValues::kUninitialised) != 0;
    if (traits.unseen_kernels) {
      contents = change_contents(*entry, storage, 0, TensorValues::kUninitialised);
    } else if (uninitialised &&
               (storage.device_type() == c10::kCPU
                    ? sample_of(storage) != entry->sample.load(std::memory_order_relaxed)
                    : is_filled(*tensor.memory, *entry))) {
      contents =
          change_contents(*entry, storage, TensorValues::kProduced, TensorValues::kUninitialised);
    }
  }
  argument.before.flags =
      (contents & kContentFlags) | (tensor.parameter ? TensorValues::kParameter : 0);
  return entry;
}

void ValueRecorder::read(const OperatorTraits& op, Argument& argument, const CallTraits& traits) {
  const StorageEntry* entry = look_at(argument, traits);
  const Tensor& tensor = argument.tensor;
  if (!tensor.memory) return;
  TensorValues& values = argument.before;
  // `out = torch.empty_like(x); kernel[grid](x, out)`
  if (op.is_kernel && argument.use == Use::kMutated &&
      (values.flags & kContentFlags) == TensorValues::kUninitialised) {
    argument.use = Use::kOverwritten;
    return;
  }
  if (!tensor.memory->on_host()) {
    argument.on_device = calls_.back().on_device = true;
    return;
  }
  if (any_arrivals.load(std::memory_order_relaxed) && read_arriving(argument, op)) [[unlikely]] {
    return;
  }
  uint64_t key = 0;
  SummaryCache::Slot* cached = entry != nullptr && !traits.unseen_kernels && !traits.backward_root
                                   ? cache_slot(tensor, *entry, key)
                                   : nullptr;
  argument.from_cache = cached != nullptr && cached->key == key;
  if (argument.from_cache) return values.take_summary(cached->values);
  summarise(tensor, entry, {}, values);
  if (cached != nullptr) *cached = {key, values};
}

void ValueRecorder::summarise_part(const Argument& argument, TensorValues& values) {
  values.flags |= TensorValues::kPartial;
  const std::optional<TensorMemory>& whole = argument.tensor.memory;
  if (!whole || !whole->readable()) return;
  if (whole->on_host()) {
    const std::vector<uint8_t> part = argument.part->copy_from(whole->data());
    values.count = whole->count_of(part.size() / c10::elementSize(whole->type()));
    values.summary = whole->scan(part);
    values.state = TensorValues::State::kChecked;
  } else if (at::Tensor part = argument.part->gather(*whole); part.defined()) {
    stage_temporary(std::move(part), values);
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
    argument.part = TouchedPart::of(op, arguments, memory, memory.on_host());
    if (!argument.part) return false;
    if (argument.part->overwritten()) argument.use = Use::kOverwritten;
  }
  look_at(argument, traits);
  argument.before.flags |= TensorValues::kPartial;
  if (argument.part && argument.use != Use::kOverwritten) summarise_part(argument, argument.before);
  return true;
}

// `result` is null if the call raised.
void ValueRecorder::end_gather(const OperatorTraits& op, Argument& argument,
                               const TensorValues* result, const CallTraits& traits) {
  const std::optional<TensorMemory>& memory = argument.tensor.memory;
  if (result == nullptr || !memory) return;
  if (!memory->readable() || is_small_part(result->count / memory->count_of(1), *memory)) {
    return argument.before.take_summary(*result);
  }
  read_after(op, argument, traits);
}

void ValueRecorder::read_after(const OperatorTraits& op, Argument& argument,
                               const CallTraits& traits) {
  read(op, argument, traits);
  if (argument.on_device && argument.tensor.memory) argument.held = argument.tensor.memory->hold();
}

// Records a write, and returns the tensor's new summary.
TensorValues ValueRecorder::written(const Tensor& tensor, Write write) {
  TensorValues values;
  if (!tensor.memory || !tensor.memory->readable()) return values;
  const TensorMemory& memory = *tensor.memory;
  StorageEntry* entry = find_storage(&memory.storage());
  uint64_t contents = write.set;
  if (entry != nullptr)
    contents = change_contents(*entry, memory.storage(), write.set, write.clear);
  wrote_floats_ |= !c10::isIntegralType(memory.type(), true);
  const Argument* source = memory.on_host() ? source_in_flight(ended_.size()) : nullptr;
  if (write.scans && source != nullptr) [[unlikely]] {
    summarise_arriving(memory, *source, values);
  } else if (write.scans) {
    summarise(tensor, entry, {.reports = true, .checks_alarm = tensor.parameter}, values);
    uint64_t key = 0;
    if (entry != nullptr && write.caches) {
      if (SummaryCache::Slot* cached = cache_slot(tensor, *entry, key)) *cached = {key, values};
    }
    // The program has just waited for the device.
    if (calls_.back().on_device && memory.on_host()) queue_.make_due();
  } else if (write.set == TensorValues::kUninitialised && entry != nullptr && !memory.on_host()) {
    watch_filling(memory, *entry);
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
    if (use == Use::kReadAfter) continue;
    const bool may_skip =
        op.has(kOperatorReadsOut) || (index == 0 && op.indexing != Indexing::kNone);
    if (may_skip && begin_part(op, arguments, argument, traits)) continue;
    if (use != Use::kOverwritten) {
      read(op, argument, traits);
    } else if (const auto& memory = argument.tensor.memory; memory && !memory->fills_storage()) {
      look_at(argument, traits);  // Something else may have filled the rest.
    }
  }
  if (call.on_device) read_on_device(op, call);
  if (queue_.has_staged()) {
    uint64_t suspect = kNoSuspect;
    launch(suspect);
  }
}

TensorValues ValueRecorder::end_write(const OperatorTraits& op, Argument& argument,
                                      const CallTraits& traits) {
  const bool overwritten = argument.use == Use::kOverwritten;
  TensorValues values;
  if (argument.part) {
    // The rest of the tensor is unread, and may still hold what it held before any call.
    values = written(argument.tensor, {});
    summarise_part(argument, values);
  } else {
    const std::optional<TensorMemory>& memory = argument.tensor.memory;
    const bool in_flight = op.has(kOperatorCollective);
    const bool whole = memory && memory->readable() && memory->fills_storage();
    const bool fills = in_flight || op.is_kernel || (overwritten && whole);
    values = written(argument.tensor,
                     {TensorValues::kProduced, fills ? uint64_t{TensorValues::kUninitialised} : 0,
                      !in_flight, !traits.unseen_kernels});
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
  // But where threads divide a tensor can change its last bits, and a replay needs those too.
  if (call.traits.replayable && !op.has(kOperatorKeepsValues)) {
    settings_ = current_settings().pack() | current_kernel_modes().pack();
  } else if (!op.has(kOperatorPointwise | kOperatorKeepsValues)) {
    settings_ = current_settings().pack();
  }
  alarming_ = wrote_floats_ = false;
  ended_.clear();
  outputs_.clear();

  for (Argument& argument : arguments) {
    if (argument.use == Use::kRead || argument.use == Use::kReadAfter) continue;
    // `out=` may have resized it.
    const auto returned = std::ranges::find(results, argument.tensor.impl, &SeenTensor::impl);
    if (returned != results.end() && !argument.part) {
      argument.tensor = inspect(*returned);
    } else if (!op.is_kernel) {
      ++argument.tensor.version;
    }
    const TensorValues& values = ended_.emplace_back(end_write(op, argument, call.traits));
    if (call.traits.replayable) outputs_.push_back({argument.tensor.memory, values});
    alarming_ |= argument.tensor.parameter && !values.has(TensorValues::kUninitialised) &&
                 values.non_finite() > argument.before.non_finite();
  }
  end_results(op, results.first(std::min(results.size(), kMaxCallValues / 4)), call);

  const bool wrote_non_finite = std::ranges::any_of(ended_, &TensorValues::non_finite);
  const size_t outputs = ended_.size();
  if (!arguments.empty() && arguments[0].gathered) {
    end_gather(op, arguments[0], outputs == 1 && !results.empty() ? ended_.data() : nullptr,
               call.traits);
  }
  for (Argument& argument : op.is_kernel ? arguments : std::span<Argument>()) {
    if (argument.use == Use::kReadAfter) read_after(op, argument, call.traits);
  }
  if (call.on_device || queue_.has_staged()) {
    read_late(call);
    if (op.has(kOperatorReadsOut)) queue_.make_due();
  }
  for (Argument& argument : arguments) {
    if (argument.use == Use::kOverwritten) continue;
    const std::optional<TensorMemory>& memory = argument.tensor.memory;
    if (wrote_non_finite && argument.from_cache && argument.use == Use::kRead &&
        argument.before.non_finite() == 0 && memory && memory->readable()) {
      summarise(argument.tensor, nullptr, {}, argument.before);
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
      written(inspect(result), {.set = TensorValues::kUninitialised});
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
    TensorValues& values = ended_.emplace_back(written(
        tensor, {skips ? 0 : TensorValues::kProduced | scratch, TensorValues::kUninitialised,
                 !skips && !op.has(kOperatorCollective), !call.traits.unseen_kernels}));
    if (skips) values.flags |= TensorValues::kPartial;
    values.tensor = static_cast<uint32_t>(index);
    values.access = Access::kResult;
    if (call.traits.replayable) outputs_.push_back({std::move(tensor.memory), values});
  }
}

void ValueRecorder::unwind(size_t depth) {
  if (depth >= calls_.size()) return;
  arguments_.resize(calls_[depth].first_argument);
  calls_.resize(depth);
}

bool ValueRecorder::made_non_finite() {
  if (!wrote_floats_) return false;
  bool read_nan = false;
  bool read_inf = false;
  for (TensorValues values : ended_) {
    if (values.state == TensorValues::State::kDeferred) {
      values.summary = queue_.await(values.ticket).value_or(Summary());
    }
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
