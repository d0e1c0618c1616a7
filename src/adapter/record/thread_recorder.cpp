#include "adapter/record/thread_recorder.h"

#include "adapter/identity/name_table.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <span>
#include <stdexcept>
#include <utility>

#include "format/values.h"

namespace torchtap::adapter {
namespace {

// A boxed call passes its caller's whole stack, with its own values on top.
std::span<const c10::IValue> top_of(c10::ArrayRef<c10::IValue> stack, size_t count) {
  return {stack.end() - count, count};
}

// A tensor that leaves the reference count alone, whose change can take the GIL.
class BorrowedTensor {
 public:
  explicit BorrowedTensor(const void* impl)
      : tensor_(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim(
            static_cast<c10::TensorImpl*>(const_cast<void*>(impl)))) {}
  BorrowedTensor(const BorrowedTensor&) = delete;
  BorrowedTensor& operator=(const BorrowedTensor&) = delete;
  ~BorrowedTensor() { tensor_.unsafeReleaseTensorImpl(); }

  const at::Tensor& get() const { return tensor_; }

 private:
  at::Tensor tensor_;
};

[[noreturn, gnu::noinline, gnu::cold]] void throw_lacks_arguments(
    const c10::FunctionSchema& schema) {
  throw std::runtime_error("a call of " + schema.name() + " lacks arguments");
}

}  // namespace

// See Note [Levels].
bool ThreadRecorder::made_by_kernel(const at::RecordFunction& event,
                                    const c10::FunctionSchema& schema) {
  Frame& parent = frames_.back();
  if (parent.role != Role::kKernel) return parent.role == Role::kInner;

  const bool same_operator = parent.schema == &schema;
  // The autograd kernel of a custom operator often continues by calling the same operator again.
  if (parent.route.handler || (same_operator && parent.route.autograd && !parent.op->is_aten)) {
    parent.reentered |= same_operator;
    return false;
  }
  if (parent.route.autograd &&
      !c10::impl::tls_local_dispatch_key_set().excluded_.has_any(c10::autograd_dispatch_keyset)) {
    return false;
  }
  if (parent.route.resolves_bits && resolves_argument(parent, event)) return false;
  if (parent.zero_fills == 0) return true;
  --parent.zero_fills;
  return false;
}

// Of the call whose arguments are in the encoder.
c10::DispatchKeySet ThreadRecorder::dispatch_keys() const {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return (encoder_.totals().keys | local.included_) - local.excluded_;
}

// Whether made_by_kernel() will hold for every call that `frame` makes, whose arguments are in the
// encoder. See Note [Muting].
bool ThreadRecorder::is_quiet(const Frame& frame) const {
  const Route route = frame.route;
  if (route.handler || route.resolves_bits || route.fills_zeros || !frame.op->is_aten) return false;
  const TensorTotals& totals = encoder_.totals();
  return !route.autograd || (route.generated_autograd && !totals.may_have_tangent &&
                             !(totals.requires_grad && c10::GradMode::is_enabled()));
}

// The kernel gets clones of conjugate and negative arguments, so a call on the original argument
// must come from the fallback that clones it.
[[gnu::noinline]] bool ThreadRecorder::resolves_argument(const Frame& parent,
                                                         const at::RecordFunction& event) const {
  if (parent.op->is_view || event.inputs().empty() || !event.inputs()[0].isTensor()) return false;
  const c10::TensorImpl* impl = event.inputs()[0].unsafeToTensorImpl();
  return (impl->is_conj() || impl->is_neg()) &&
         std::ranges::any_of(std::span(arguments_).subspan(parent.first_argument),
                             [impl](const KnownTensor& known) { return known.impl == impl; });
}

[[gnu::flatten]] void ThreadRecorder::begin_call(const at::RecordFunction& event,
                                                 const c10::FunctionSchema& schema) {
  if ((wants() & kFollowsParent) != 0 && frames_.empty()) [[unlikely]] {
    guarded([&] { follow_parent(); });
  }
  bool inner = !frames_.empty() && made_by_kernel(event, schema);
  // A functional collective names its group only in the call that its kernel makes.
  if (inner && frames_.back().op != nullptr && frames_.back().op->is_collective) [[unlikely]] {
    guarded([&] { begin_collective(event, schema, frames_.back()); });
  }
  const void* python_frame = nullptr;
  if (!inner || (wants() & kRecordedInner) != 0) python_frame = Locator::top_frame();
  // A worker thread of a parallel kernel has no Python frames and no open call, but its calls are
  // inner.
  if (frames_.empty() && python_frame == nullptr) inner = at::in_parallel_region();
  if (inner && (wants() & kRecordedInner) == 0) {
    skipped_depth_ = 1;
    return callbacks_.mute(event);
  }
  const size_t depth = frames_.size();
  guarded([&] {
    Frame& frame = frames_.emplace_back(schema, arguments_.size(), python_frame);
    if (inner) frame.role = Role::kInner;
    if (wants() != 0) write_begin(event, frame);
  });
  if (frames_.size() == depth) skipped_depth_ = 1;
}

TrackedCall ThreadRecorder::locate(const Text& op, const void* python_frame, size_t depth) {
  return origins_.locate(op, python_frame, depth > 0 ? &frames_[depth - 1].tracked : nullptr, depth,
                         (wants() & kRecordedStacks) != 0);
}

void ThreadRecorder::write_begin(const at::RecordFunction& event, Frame& frame) {
  const uint64_t wanted = wants();
  OperatorInfo* const expected = forecast_.expected(*frame.schema);
  OperatorInfo& op = expected != nullptr ? *expected : operators_.get(*frame.schema);
  if (event.inputs().size() < op.parameter_count) throw_lacks_arguments(*frame.schema);
  const bool looks_at_values = (wanted & (kRecordedValues | kWantsCaptures)) != 0;
  const auto arguments = top_of(event.inputs(), op.parameter_count);
  encoder_.clear();
  uses_.clear();
  WordBuffer& words = encoder_.words();
  words.extend(2);
  for (size_t index = 0; index < arguments.size(); ++index) {
    encoder_.put(arguments[index], op.has_enums ? op.parameters[index] : IntMeaning::kNumber);
    if (looks_at_values) list_uses(op, index);
  }
  frame.tracked = locate(op.name, frame.tracked.frame, frames_.size() - 1);
  frame.op = &op;
  if (step_.adds_state && frames_.size() == 1 && origins_.open_nodes() == 0 &&
      !frame.tracked.origin->in_closure) [[unlikely]] {
    Program::instance->name_new_optimizer_state();
  }
  if (frame.role != Role::kInner) {
    frame.route = op.routes.get(dispatch_keys());
    if (frame.route.reaches_kernel) {
      frame.role = Role::kKernel;
      frame.is_quiet = is_quiet(frame);
      if (frame.route.fills_zeros) count_zero_fills(frame);
    }
  }
  words[0] = op.number;
  words[1] = static_cast<Word>(frame.role);
  const uint64_t key = mix(words[0] << 2 | words[1], encoder_.totals().hash);

  std::unique_lock lock(lock_);
  if (attachments_.empty()) return;
  advance_forecast(frame, op, identify_arguments());
  KnownTensor* known = arguments_.extend(references_.size());
  for (const TensorRef* reference = references_.data();
       const SeenTensor& tensor : encoder_.tensors()) {
    *known++ = {tensor.impl(), tensor.storage, reference++->id};
  }
  frame.first_id = TensorIds::next_id();
  frame.returns_self = op.returns_self && is_sure_to_return(frame, arguments[0]) &&
                       CallbackSwitch::decline_outputs(event);
  if (frame.returns_self || op.result_count == 0) frame.exceptions = std::uncaught_exceptions();

  if (looks_at_values && !frame.tracked.origin->compiling) {
    begin_values(arguments, frame, lock);
    lock.lock();
  }

  Context& context = origins_.context(frame.tracked);
  const Event begun{words.words(), references_, monotonic_ns(), key, names_};
  raised_.store(Raised::kNo, std::memory_order_relaxed);
  for (Attachment& attachment : attachments_) {
    if (op.is_collective) attachment.recording().set_rank(distributed_rank());
    if (frame.role != Role::kInner || attachment.wants(kRecordedInner)) {
      attachment.begin(op.definition, begun, *frame.tracked.origin, context);
    }
  }
  if (frame.tracked.frame == nullptr && origins_.open_nodes() == 0) describe_worker_call(frame);
  if (frame.is_quiet && (wanted & kRecordedInner) == 0) callbacks_.mute(event);
  if (op.is_collective && frame.role == Role::kKernel && !frame.route.handler) [[unlikely]] {
    lock.unlock();
    begin_collective(event, *frame.schema, frame);
  }
}

// For a call that works in place on `self`. A generated autograd kernel returns that very tensor,
// whatever the backend's kernel does. So the result need not be boxed, which would take the GIL.
bool ThreadRecorder::is_sure_to_return(const Frame& frame, const c10::IValue& self) const {
  return frame.is_quiet && frame.route.autograd && self.isTensor() && !encoder_.tensors().empty() &&
         encoder_.tensors()[0].tensor == &self.toTensor();
}

// See Note [Forecasting calls]. `named` is as identify_arguments() returns it.
void ThreadRecorder::advance_forecast(const Frame& frame, OperatorInfo& op,
                                      const StorageEntry* named) {
  const CallOrigin* origin = frame.tracked.origin;
  const void* stack = origins_.last_lookup();
  // An optimizer makes the same calls for each parameter, which only the names tell apart.
  const Word name = names_.empty() ? 0 : names_[0].name;
  const uint64_t site = mix(reinterpret_cast<uintptr_t>(origin) + (op.number << 48),
                            reinterpret_cast<uintptr_t>(stack) + (name << 40));
  forecast_.arrive(site, frames_.size() > 1 || frame.tracked.in_node, *frame.schema, op,
                   {&op.name, origin, stack, named});
  // A composite makes its first call before any call ends.
  if (frame.role == Role::kPassesOn) forecast_.prefetch_next();
}

// The ZeroTensor fallback materialises each such argument with two calls: zeros and expand.
[[gnu::noinline, gnu::cold]] void ThreadRecorder::count_zero_fills(Frame& frame) const {
  for (const SeenTensor& tensor : encoder_.tensors()) {
    if (!frame.op->is_view && tensor.impl()->_is_zerotensor()) frame.zero_fills += 2;
  }
}

// Needs the lock. Returns the storage's entry of the last argument that has a name, or null.
const StorageEntry* ThreadRecorder::identify_arguments() {
  const StorageEntry* named = nullptr;
  references_.clear();
  names_.clear();
  TensorRef* const references = references_.extend(encoder_.tensors().size());
  for (uint32_t index = 0; const SeenTensor& tensor : encoder_.tensors()) {
    const StorageEntry* entry = nullptr;
    references[index] = ids_.argument(tensor, entry);
    if (const NameId name = find_name(tensor, entry)) {
      names_.push_back({index, name});
      named = entry;
    }
    ++index;
  }
  if ((wants() & kRecordedMemory) != 0) show_storages();
  return named;
}

// `frame` is the innermost call that has been written, and `event` is that call or one that it
// makes.
[[gnu::noinline]] void ThreadRecorder::begin_collective(const at::RecordFunction& event,
                                                        const c10::FunctionSchema& schema,
                                                        Frame& frame) {
  const std::span inputs(event.inputs().data(), event.inputs().size());
  if (frame.has_collective || frame.role != Role::kKernel ||
      inputs.size() < schema.arguments().size()) {
    return;
  }
  const auto collective = OpenCollective::of(schema, inputs.last(schema.arguments().size()));
  if (!collective) return;
  collectives_.reserve(collectives_.size() + 1);
  const std::scoped_lock lock(lock_);
  OpenCollective::enter(collective, attachments_);
  collectives_.push_back(collective);
  frame.has_collective = true;
}

// Needs the lock.
[[gnu::noinline]] void ThreadRecorder::describe_worker_call(const Frame& frame) {
  const OpenCollective* collective = collectives_.empty() ? OpenCollective::current() : nullptr;
  if (collective == nullptr || frame.role == Role::kInner) return;
  for (Attachment& attachment : attachments_) collective->describe(attachment, true);
}

[[gnu::flatten]] void ThreadRecorder::end_call(const at::RecordFunction& event) {
  const uint64_t time_ns = monotonic_ns();
  Frame& frame = frames_.back();
  guarded([&] {
    const bool has_options = frame.has_values || frame.has_draft;
    const size_t open_values = has_options ? values_.depth() : 0;
    if (frame.op != nullptr) write_end(event, frame, time_ns);
    if (has_options) unwind_options(frame, open_values);
  });
  const bool inner = frame.role == Role::kInner;
  arguments_.shrink_to(frame.first_argument);
  frames_.pop_back();
  forecast_.prefetch_next();
  if (frames_.empty()) operators_.drop_retired();
  if (!inner || frames_.empty()) after_call();
}

// These steps can run Python, so they come last, and never inside a kernel, which may hold locks.
void ThreadRecorder::after_call() {
  ids_.release_dropped();
  if (flush_.load(std::memory_order_relaxed) != nullptr || values_.queue().last_ticket() != 0 ||
      alarm_is_due.load(std::memory_order_relaxed)) {
    run_chores();
  }
}

void ThreadRecorder::write_end(const at::RecordFunction& event, Frame& frame, uint64_t time_ns) {
  const OperatorInfo& op = *frame.op;
  const auto arguments = std::span(arguments_).subspan(frame.first_argument);
  const std::vector<c10::IValue>& stack = event.outputs();
  const bool raised = frame.returns_self || op.result_count == 0
                          ? std::uncaught_exceptions() > frame.exceptions
                          : stack.size() < op.result_count;
  encoder_.clear();
  WordBuffer& words = encoder_.words();
  words.push((raised ? kResultRaised : 0) | (frame.is_op() ? kResultIsOp : 0));
  std::optional<BorrowedTensor> self;
  if (raised) [[unlikely]] {
    if (Program::instance != nullptr) Program::instance->await_exception();
  } else if (frame.returns_self) {
    encoder_.put_defined(self.emplace(arguments[0].impl).get());
  } else {
    for (size_t index = 0; const c10::IValue& result : top_of(stack, op.result_count)) {
      encoder_.put(result, op.has_enums ? op.results[index++] : IntMeaning::kNumber);
    }
  }
  if (frame.has_collective) end_collective(stack, raised);

  origins_.claim_nodes(frame.tracked);
  findings_.first_node = frame.tracked.first_node;
  findings_.nodes = frame.tracked.nodes;
  findings_.saved = {};
  if (findings_.nodes != 0 && !op.is_view && Program::instance != nullptr) {
    if (const auto saved =
            saved_.find(findings_.first_node, findings_.nodes, arguments, encoder_.tensors())) {
      findings_.saved = *saved;
    } else {
      words[0] |= kResultSavedUnknown;
    }
  }
  const uint64_t key = mix(words[0], encoder_.totals().hash);

  std::unique_lock lock(lock_);
  if (attachments_.empty()) return;
  references_.clear();
  names_.clear();
  // A kernel's worker thread has no call around its inner ones, whose end would forget their
  // tensors.
  const bool inner = frame.role == Role::kInner && frames_[0].role != Role::kInner;
  const bool is_gradient = accumulation_.parameter != nullptr && makes_gradient(frame);
  for (uint32_t index = 0; const SeenTensor& tensor : encoder_.tensors()) {
    references_.push_back(ids_.result(tensor, arguments, op.mutates, frame.first_id, inner));
    if (is_gradient) set_name(tensor, accumulation_.gradient);
    if (references_.back().storage < frame.first_id || is_gradient) {
      if (const NameId name = find_name(tensor)) names_.push_back({index, name});
    }
    ++index;
  }
  if (frame.role != Role::kInner) ids_.end_kernel(encoder_.tensors(), references_);

  const Findings* findings = &findings_;
  if (frame.has_values || frame.has_draft || (wants() & kRecordedMemory) != 0) {
    findings = &end_options(frame, raised, lock, time_ns);
  }
  const Event results{words.words(), references_, time_ns, key, names_};
  raised_.store(!raised                     ? Raised::kNo
                : origins_.open_nodes() > 0 ? Raised::kInBackward
                                            : Raised::kYes,
                std::memory_order_relaxed);
  for (Attachment& attachment : attachments_) {
    if (frame.role != Role::kInner || attachment.wants(kRecordedInner)) {
      attachment.end(results, *findings);
    }
  }
}

[[gnu::noinline, gnu::cold]] void ThreadRecorder::end_collective(
    std::span<const c10::IValue> results, bool raised) {
  collectives_.back()->leave(raised ? std::span<const c10::IValue>() : results, raised);
  collectives_.pop_back();
}

}  // namespace torchtap::adapter
