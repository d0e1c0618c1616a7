#include "record/thread_recorder.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <span>
#include <stdexcept>
#include <thread>
#include <utility>

namespace torchtap {
namespace {

// A boxed call passes its caller's whole stack, with its own values on top.
void put_top(ValueEncoder& encoder, std::span<const c10::IValue> stack,
             std::span<const IntMeaning> meanings) {
  const c10::IValue* value = stack.last(meanings.size()).data();
  for (const IntMeaning meaning : meanings) encoder.put(*value++, meaning);
}

}  // namespace

[[gnu::noinline]] void OwnerLock::wait() {
  while (held_.exchange(true, std::memory_order_acquire)) {
    std::this_thread::sleep_for(std::chrono::microseconds(1));
  }
}

// See Note [Levels].
bool ThreadRecorder::made_by_kernel(const at::RecordFunction& event,
                                    const c10::FunctionSchema& schema) {
  if (frames_.empty()) return at::in_parallel_region();
  Frame& parent = frames_.back();
  if (parent.role != Role::kKernel) return parent.role == Role::kInner;

  const bool same_operator = parent.schema == &schema;
  // The autograd kernels of custom operators often go on by calling the operator again.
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

// The kernel gets clones of conjugate and negative arguments, so a call on one is the fallback's.
bool ThreadRecorder::resolves_argument(const Frame& parent, const at::RecordFunction& event) const {
  if (parent.op->is_view || event.inputs().empty() || !event.inputs()[0].isTensor()) return false;
  const c10::TensorImpl* impl = event.inputs()[0].unsafeToTensorImpl();
  return (impl->is_conj() || impl->is_neg()) &&
         std::ranges::any_of(std::span(arguments_).subspan(parent.first_argument),
                             [impl](const KnownTensor& known) { return known.impl == impl; });
}

void ThreadRecorder::begin_call(const at::RecordFunction& event,
                                const c10::FunctionSchema& schema) {
  const bool inner = made_by_kernel(event, schema);
  if (inner && !wants_inner_.load(std::memory_order_relaxed)) {
    skipped_depth_ = 1;
    return;
  }
  const std::scoped_lock lock(lock_);
  const size_t depth = frames_.size();
  try {
    Frame& frame = frames_.emplace_back();
    frame.schema = &schema;
    frame.first_argument = arguments_.size();
    if (inner) frame.role = Role::kInner;
    if (!attachments_.empty()) write_begin(event, frame);
  } catch (const std::exception& error) {
    if (frames_.size() == depth) skipped_depth_ = 1;
    fail_all(error);
  }
}

void ThreadRecorder::write_begin(const at::RecordFunction& event, Frame& frame) {
  OperatorInfo& op = operators_.get(*frame.schema);
  if (event.inputs().size() < op.parameters.size()) {
    throw std::runtime_error("a call of " + frame.schema->name() + " lacks arguments");
  }
  frame.op = &op;
  if (op.results.empty()) frame.exceptions = std::uncaught_exceptions();

  encoder_.clear();
  WordBuffer& words = encoder_.words();
  words.extend(2);
  put_top(encoder_, {event.inputs().data(), event.inputs().size()}, op.parameters);
  if (frame.role != Role::kInner) {
    const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
    frame.route = op.routes.get((encoder_.keys() | local.included_) - local.excluded_);
    if (frame.route.reaches_kernel) frame.role = Role::kKernel;
  }
  words[0] = op.number();
  words[1] = static_cast<Word>(frame.role);

  references_.clear();
  for (const SeenTensor& tensor : encoder_.tensors()) {
    const TensorRef& reference = references_.emplace_back(ids_.argument(tensor));
    arguments_.push_back({tensor.impl(), tensor.storage, reference.id});
    // `zeros`, then `expand`.
    if (frame.route.fills_zeros && !op.is_view && tensor.impl()->_is_zerotensor()) {
      frame.zero_fills += 2;
    }
  }
  frame.first_id = TensorIds::next_id();

  const Event arguments{words.words(), references_, monotonic_ns()};
  for (Attachment& attachment : attachments_) {
    if (frame.role != Role::kInner || attachment.wants_inner()) {
      attachment.begin(op.definition, arguments);
    }
  }
}

void ThreadRecorder::end_call(const at::RecordFunction& event) {
  const uint64_t time_ns = monotonic_ns();
  const Frame& frame = frames_.back();
  if (frame.op != nullptr) {
    const std::scoped_lock lock(lock_);
    try {
      if (!attachments_.empty()) write_end(event, frame, time_ns);
    } catch (const std::exception& error) {
      fail_all(error);
    }
  }
  const bool inner = frame.role == Role::kInner;
  arguments_.resize(frame.first_argument);
  frames_.pop_back();
  if (frames_.empty()) operators_.drop_retired();

  // Both can run Python, so they come last, and not where a kernel may hold locks.
  if (inner && !frames_.empty()) return;
  ids_.release_dropped();
  if (const auto flush = flush_.load(std::memory_order_relaxed)) {
    // Operators that printing calls are not the program's.
    skipped_depth_ = 1;
    flush();
    skipped_depth_ = 0;
  }
}

void ThreadRecorder::write_end(const at::RecordFunction& event, const Frame& frame,
                               uint64_t time_ns) {
  const OperatorInfo& op = *frame.op;
  const std::vector<c10::IValue>& stack = event.outputs();
  const bool raised = op.results.empty() ? std::uncaught_exceptions() > frame.exceptions
                                         : stack.size() < op.results.size();
  encoder_.clear();
  encoder_.words().push((raised ? kResultRaised : 0) |
                        (frame.role == Role::kKernel && !frame.reentered ? kResultIsOp : 0));
  if (!raised) put_top(encoder_, stack, op.results);

  references_.clear();
  const auto arguments = std::span(arguments_).subspan(frame.first_argument);
  for (const SeenTensor& tensor : encoder_.tensors()) {
    references_.push_back(ids_.result(tensor, arguments, op.mutates, frame.first_id));
  }

  const Event results{encoder_.words().words(), references_, time_ns};
  for (Attachment& attachment : attachments_) {
    if (frame.role != Role::kInner || attachment.wants_inner()) attachment.end(results);
  }
}

void ThreadRecorder::fail_all(const std::exception& error) {
  for (const Attachment& attachment : attachments_) attachment.recording().fail(error);
}

void ThreadRecorder::thread_ended() {
  const std::scoped_lock lock(lock_);
  for (Attachment& attachment : attachments_) attachment.change_thread();
  skipped_depth_ = 0;
  frames_.clear();
  arguments_.clear();
}

void ThreadRecorder::attach(std::shared_ptr<Recording> recording) {
  const std::scoped_lock lock(lock_);
  attachments_.emplace_back(std::move(recording));
  attachments_changed();
}

std::optional<Attachment> ThreadRecorder::detach(const Recording& recording) {
  const std::scoped_lock lock(lock_);
  const auto found = std::ranges::find_if(
      attachments_, [&](const Attachment& known) { return &known.recording() == &recording; });
  if (found == attachments_.end()) return std::nullopt;
  std::optional<Attachment> detached = std::move(*found);
  attachments_.erase(found);
  attachments_changed();
  return detached;
}

void ThreadRecorder::attachments_changed() {
  void (*flush)() = nullptr;
  for (const Attachment& attachment : attachments_) {
    if (const auto& consumer = attachment.recording().options().consumer) flush = consumer->flush;
  }
  flush_ = flush;
  wants_inner_ = std::ranges::any_of(attachments_, &Attachment::wants_inner);
}

void ThreadRecorder::forget_tensors(DroppedStorages& dropped) {
  const std::scoped_lock lock(lock_);
  ids_.clear(dropped);
}

}  // namespace torchtap
