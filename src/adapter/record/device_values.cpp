// The parts of a ValueRecorder that only tensors on a device need. See Note [Values on a device].
#include <algorithm>

#include "adapter/record/arrivals.h"
#include "adapter/record/fillings.h"
#include "adapter/record/value_recorder.h"
#include "format/format.h"

namespace torchtap::adapter {
namespace {

bool has_same_elements(const TensorMemory& left, const TensorMemory& right) {
  return left.type() == right.type() && left.numel() == right.numel();
}

}  // namespace

void ValueRecorder::stage(const Tensor& tensor, const StorageEntry* entry, Staging how,
                          TensorValues& values) {
  if (!tensor.memory || !tensor.memory->readable()) return;
  ScanRequest request{*tensor.memory, {0, how.may_reuse, how.reports}};
  SummaryQueue::Purpose purpose{.checks_alarm = how.checks_alarm};
  if (entry != nullptr) {
    request.options.contents = contents_key(tensor, *entry) | 1;
    if ((entry->contents.load(std::memory_order_relaxed) & TensorValues::kUninitialised) != 0) {
      purpose.filling = Fillings::get().find(entry->id);
    }
  }
  values.count = tensor.memory->count();
  values.ticket = queue_.stage(std::move(request), std::move(purpose));
  values.state = TensorValues::State::kDeferred;
}

void ValueRecorder::stage_temporary(at::Tensor tensor, TensorValues& values) {
  const Tensor inspected{TensorMemory::of(*tensor.unsafeGetTensorImpl())};
  summarise(inspected, nullptr, {}, values);
  temporaries_.push_back(std::move(tensor));
}

void ValueRecorder::launch(uint64_t& suspect) {
  queue_.launch(suspect);
  temporaries_.clear();
}

void ValueRecorder::watch_filling(const TensorMemory& memory, const StorageEntry& entry) {
  if (memory.storage().nbytes() == 0 || memory.data() == nullptr) return;
  queue_.stage({memory.sample_of_storage()},
               {SummaryQueue::Purpose::kHashWhenAllocated, false, Fillings::get().add(entry.id)});
}

// For a storage that is marked as uninitialised. Once a call has written part of it, its hash tells
// nothing more.
bool ValueRecorder::is_filled(const TensorMemory& memory, const StorageEntry& entry) {
  std::shared_ptr<Filling> filling = Fillings::get().find(entry.id);
  if (!filling || filling->filled) return filling != nullptr;
  if ((entry.contents.load(std::memory_order_relaxed) & TensorValues::kProduced) == 0 &&
      memory.numel() != 0) {
    queue_.stage({memory.sample_of_storage()},
                 {SummaryQueue::Purpose::kHashWhenUsed, false, std::move(filling)});
  }
  return false;
}

// A device-side assert drops all later work, so the arguments that it can be about are read first.
bool ValueRecorder::can_read_late(const OperatorTraits& op, const Argument& argument,
                                  std::span<const Argument> all) {
  const std::optional<TensorMemory>& memory = argument.tensor.memory;
  if (!op.reads_only_declared || op.non_blocking || argument.use != Use::kRead || !memory ||
      !c10::isFloatingType(memory->type())) {
    return false;
  }
  // A `_foreach_` call has thousands of tensors, and none are views of another.
  constexpr size_t kMaxCompared = 64;
  return all.size() > kMaxCompared || std::ranges::none_of(all, [&](const Argument& other) {
           return other.use != Use::kRead && other.tensor.memory &&
                  &other.tensor.memory->storage() == &memory->storage();
         });
}

void ValueRecorder::read_on_device(const OperatorTraits& op, const OpenCall& call) {
  const auto arguments = std::span(arguments_).subspan(call.first_argument);
  for (Argument& argument : arguments) {
    if (!argument.on_device || !argument.tensor.memory) continue;
    c10::StorageImpl& storage = argument.tensor.memory->storage();
    if (can_read_late(op, argument, arguments)) {
      argument.held = argument.tensor.memory->hold();
    } else {
      stage(argument.tensor, find_storage(&storage),
            {.may_reuse = argument.use == Use::kMutated, .checks_alarm = call.traits.backward_root},
            argument.before);
    }
  }
}

void ValueRecorder::read_late(const OpenCall& call) {
  uint64_t suspect = kNoSuspect;
  for (const bool large : {false, true}) {
    for (Argument& argument : std::span(arguments_).subspan(call.first_argument)) {
      const std::optional<TensorMemory>& memory = argument.tensor.memory;
      if (!argument.held || !memory ||
          large != (memory->extent_bytes() >= fused::Planner::kMinMemoBytes)) {
        continue;
      }
      stage(argument.tensor, find_storage(argument.held.get()),
            {.may_reuse = large, .checks_alarm = call.traits.backward_root}, argument.before);
    }
    launch(suspect);
  }
}

// The source of a copy whose `position`th result or written argument is on the host, if the call
// returns before the values get there.
const ValueRecorder::Argument* ValueRecorder::source_in_flight(size_t position) const {
  if (!calls_.back().non_blocking) return nullptr;
  const auto arguments = std::span(arguments_).subspan(calls_.back().first_argument);
  // The sources follow the destinations, if there are any.
  const size_t index = arguments.size() / 2 + position;
  return index < arguments.size() && arguments[index].on_device ? &arguments[index] : nullptr;
}

void ValueRecorder::summarise_arriving(const TensorMemory& destination, const Argument& source,
                                       TensorValues& values) {
  if (!source.tensor.memory) return;
  const TensorMemory& from = *source.tensor.memory;
  if (has_same_elements(from, destination)) {
    values.take_summary(source.before);
  } else if (!is_capturing_graph(from.device()) && from.readable()) {
    try {
      const QuietOperators quiet;
      stage_temporary(from.alias().to(destination.type()).expand(destination.sizes()), values);
    } catch (const c10::Error& error) {
      warn_of_device(from.device(), kUnchecked, error);
    }
  }
  expect_arrival({destination, values, &queue_}, from.device());
}

// Returns whether a copy is on its way into the argument. A call that computes with it has a race,
// and what it reads cannot be told. One that only hands it on gets the values that it will have.
bool ValueRecorder::read_arriving(Argument& argument, const OperatorTraits& op) {
  const std::optional<TensorMemory>& memory = argument.tensor.memory;
  const std::optional<Arrival> arrival = memory ? find_arrival(*memory) : std::nullopt;
  if (!arrival || !memory) return false;
  const TensorMemory& destination = arrival->destination;
  if ((op.hands_on || calls_.back().non_blocking) && arrival->queue == &queue_ &&
      queue_.last_ticket() - arrival->values.ticket < kLiveTickets / 4 &&
      destination.data() == memory->data() && destination.type() == memory->type() &&
      destination.sizes() == memory->sizes() && destination.strides() == memory->strides()) {
    argument.before.take_summary(arrival->values);
  }
  return true;
}

}  // namespace torchtap::adapter
