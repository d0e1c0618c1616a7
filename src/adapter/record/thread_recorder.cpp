#include "adapter/record/thread_recorder.h"

#include "adapter/identity/name_table.h"
#include "adapter/record/observer.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/graph_task.h>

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
void put_top(ValueEncoder& encoder, std::span<const c10::IValue> stack,
             std::span<const IntMeaning> meanings) {
  const c10::IValue* value = stack.last(meanings.size()).data();
  for (const IntMeaning meaning : meanings) encoder.put(*value++, meaning);
}

// For --stop-on-nan. Any thread sets it, and the next Python thread that ends a call handles it.
constinit std::atomic<bool> alarm_is_due = false;

// Set when backward() creates the initial gradient itself. That call shows the loss in the trace.
constinit std::atomic<bool> backward_is_seeded = false;

// Called as each node begins. True for the first node of a backward pass whose initial gradient
// came from the caller.
bool starts_unseeded_backward(size_t open_nodes) {
  static constinit std::atomic<int> latest_pass = -1;
  const int pass = torch::autograd::get_current_graph_task_id();
  if (pass <= latest_pass.load(std::memory_order_relaxed)) return false;
  latest_pass = pass;
  return !backward_is_seeded.exchange(false) && open_nodes == 1;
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

// The kernel gets clones of conjugate and negative arguments, so a call on the original argument
// must come from the fallback that clones it.
bool ThreadRecorder::resolves_argument(const Frame& parent, const at::RecordFunction& event) const {
  if (parent.op->is_view || event.inputs().empty() || !event.inputs()[0].isTensor()) return false;
  const c10::TensorImpl* impl = event.inputs()[0].unsafeToTensorImpl();
  return (impl->is_conj() || impl->is_neg()) &&
         std::ranges::any_of(std::span(arguments_).subspan(parent.first_argument),
                             [impl](const KnownTensor& known) { return known.impl == impl; });
}

[[gnu::noinline]] void ThreadRecorder::fail(const std::exception& error) {
  const std::scoped_lock lock(lock_);
  for (const Attachment& attachment : attachments_) attachment.recording().fail(error);
}

[[gnu::flatten]] void ThreadRecorder::begin_call(const at::RecordFunction& event,
                                                 const c10::FunctionSchema& schema) {
  if ((wants() & kFollowsParent) != 0 && frames_.empty()) [[unlikely]] {
    guarded([&] { follow_parent(); });
  }
  bool inner = !frames_.empty() && made_by_kernel(event, schema);
  // A functional collective names its group only in the call that its kernel makes.
  if (inner && frames_.back().op != nullptr && frames_.back().op->traits.has(kOperatorCollective))
      [[unlikely]] {
    guarded([&] { begin_collective(event, schema, frames_.back()); });
  }
  const void* python_frame = nullptr;
  if (!inner || (wants() & kRecordedInner) != 0) python_frame = Locator::top_frame();
  // A worker thread of a parallel kernel has no Python frames and no open call, but its calls are
  // inner.
  if (frames_.empty() && python_frame == nullptr) inner = at::in_parallel_region();
  if (inner && (wants() & kRecordedInner) == 0) {
    skipped_depth_ = 1;
    return;
  }
  const size_t depth = frames_.size();
  guarded([&] {
    Frame& frame = frames_.emplace_back();
    frame.schema = &schema;
    frame.first_argument = arguments_.size();
    frame.tracked.frame = python_frame;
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
  OperatorInfo& op = operators_.get(*frame.schema);
  if (event.inputs().size() < op.parameters.size()) {
    throw std::runtime_error("a call of " + frame.schema->name() + " lacks arguments");
  }
  if (op.results.empty()) frame.exceptions = std::uncaught_exceptions();

  const bool looks_at_values = (wants() & (kRecordedValues | kWantsCaptures)) != 0;
  const auto arguments =
      std::span(event.inputs().data(), event.inputs().size()).last(op.parameters.size());
  encoder_.clear();
  uses_.clear();
  WordBuffer& words = encoder_.words();
  words.extend(2);
  for (size_t index = 0; index < arguments.size(); ++index) {
    encoder_.put(arguments[index], op.parameters[index]);
    if (looks_at_values) uses_.resize(encoder_.tensors().size(), op.traits.uses[index]);
  }
  for (const SeenTensor& tensor : encoder_.tensors()) TensorIds::prefetch(tensor);
  frame.tracked = locate(op.name, frame.tracked.frame, frames_.size() - 1);
  frame.op = &op;
  if (step_.adds_state && frames_.size() == 1 && origins_.open_nodes() == 0 &&
      !frame.tracked.origin->in_closure) [[unlikely]] {
    Program::instance->name_new_optimizer_state();
  }
  if (frame.role != Role::kInner) {
    const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
    frame.route = op.routes.get((encoder_.keys() | local.included_) - local.excluded_);
    if (frame.route.reaches_kernel) frame.role = Role::kKernel;
  }
  words[0] = op.number;
  words[1] = static_cast<Word>(frame.role);
  const uint64_t key = signature_key(words.words());

  std::unique_lock lock(lock_);
  if (attachments_.empty()) return;
  if (const StreamWriter* writer = attachments_[0].writer()) {
    writer->prefetch_begin(key, *frame.tracked.origin->without_stack);
  }
  identify_arguments();
  for (const TensorRef* reference = references_.data();
       const SeenTensor& tensor : encoder_.tensors()) {
    arguments_.push_back({tensor.impl(), tensor.storage, reference++->id});
    // The ZeroTensor fallback materialises each such argument with two calls: zeros and expand.
    if (frame.route.fills_zeros && !op.is_view && tensor.impl()->_is_zerotensor()) {
      frame.zero_fills += 2;
    }
  }
  frame.first_id = TensorIds::next_id();

  if (looks_at_values && !frame.tracked.origin->compiling) {
    frame.has_draft = capturer_ && frame.role == Role::kKernel;
    if (frame.has_draft) drafts_.push_back({capturer_, {}});
    lock.unlock();
    begin_values(arguments, frame);
    lock.lock();
  }

  Context context = origins_.context(frame.tracked);
  const Event begun{words.words(), references_, monotonic_ns(), key, names_};
  raised_.store(Raised::kNo, std::memory_order_relaxed);
  for (Attachment& attachment : attachments_) {
    if (op.traits.has(kOperatorCollective)) attachment.recording().set_rank(distributed_rank());
    if (frame.role != Role::kInner || attachment.wants(kRecordedInner)) {
      attachment.begin(op.definition, begun, *frame.tracked.origin, context);
    }
  }
  if (frame.tracked.frame == nullptr && origins_.open_nodes() == 0) describe_worker_call(frame);
  if (op.traits.has(kOperatorCollective) && frame.role == Role::kKernel && !frame.route.handler)
      [[unlikely]] {
    lock.unlock();
    begin_collective(event, *frame.schema, frame);
  }
}

// Needs the lock.
void ThreadRecorder::identify_arguments() {
  references_.clear();
  names_.clear();
  for (const SeenTensor& tensor : encoder_.tensors()) {
    const auto index = static_cast<uint32_t>(references_.size());
    const StorageEntry* entry = nullptr;
    references_.push_back(ids_.argument(tensor, entry));
    if (const NameId name = find_name(tensor, entry)) names_.push_back({index, name});
  }
  if ((wants() & kRecordedMemory) != 0) show_storages();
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

[[gnu::noinline]] void ThreadRecorder::begin_values(std::span<const c10::IValue> arguments,
                                                    Frame& frame) {
  const OperatorTraits& op = frame.op->traits;
  if (frame.has_draft) {
    Draft& last = drafts_.back();
    last.draft = last.capturer->begin(*frame.schema, op, arguments, encoder_.tensors(), uses_);
  }
  const bool reads_out = op.has(kOperatorReadsOut) && frames_.size() == 1;
  if ((wants() & kRecordedValues) == 0 || (frame.role != Role::kKernel && !reads_out)) return;
  const bool root =
      op.seeds_backward && frame.tracked.origin->starts_backward && !frame.tracked.in_node;
  if (root) backward_is_seeded = true;
  frame.has_values = true;
  const bool replayable = (wants() & kRecordedReplay) != 0;
  values_.begin(op, arguments, encoder_.tensors(), uses_,
                {origins_.compiled() && frame.tracked.origin->record.fusion == nullptr, root,
                 origins_.accumulates_gradient(), replayable});
  if (!replayable) return;
  frame.has_replay = true;
  replay_.note_storage_argument(arguments);
  begin_replay(op, frame.tracked,
               op.can_rerun && !frame.route.handler &&
                   are_plain_values(encoder_.words().words().subspan(2)));
}

[[gnu::flatten]] void ThreadRecorder::end_call(const at::RecordFunction& event) {
  const uint64_t time_ns = monotonic_ns();
  Frame& frame = frames_.back();
  guarded([&] {
    const size_t open_values = values_.depth();
    if (frame.op != nullptr) write_end(event, frame, time_ns);
    if (frame.has_values && open_values > 0) values_.unwind(open_values - 1);
    if (frame.has_replay) replay_.unwind(replay_.depth() - 1);
    if (frame.has_draft) drafts_.pop_back();
  });
  const bool inner = frame.role == Role::kInner;
  arguments_.resize(frame.first_argument);
  frames_.pop_back();
  if (frames_.empty()) operators_.drop_retired();
  if (!inner || frames_.empty()) after_call();
}

void ThreadRecorder::raise_alarm() const {
  if ((wants() & kWantsAlarms) != 0) alarm_is_due = true;
}

// These steps can run Python, so they come last, and never inside a kernel, which may hold locks.
void ThreadRecorder::after_call() {
  ids_.release_dropped();
  if (const auto flush = flush_.load(std::memory_order_relaxed)) guarded(flush);
  if (values_.queue().last_ticket() != 0) [[unlikely]] {
    const uint64_t steps = Recording::steps_of_all();
    const bool stepped = std::exchange(steps_seen_, steps) != steps;
    // --stop-on-nan waits between steps, so that the program does not go on to save bad weights.
    if (stepped || values_.queue().is_due()) {
      guarded([&] { collect_all_summaries(stepped && (wants() & kWantsAlarms) != 0); });
    }
  }
  if (alarm_is_due.load(std::memory_order_relaxed) && frames_.empty()) [[unlikely]] {
    guarded([] {
      // The origin may be on another thread, such as autograd's for a device.
      collect_all_summaries(true);
      if (alarm_is_due.exchange(false) && !run_alarm_handler()) alarm_is_due = true;
    });
  }
}

void ThreadRecorder::check_devices() {
  if (values_.queue().last_ticket() != 0 && frames_.empty() && skipped_depth_ == 0) after_call();
}

void ThreadRecorder::write_end(const at::RecordFunction& event, Frame& frame, uint64_t time_ns) {
  const OperatorInfo& op = *frame.op;
  const std::vector<c10::IValue>& stack = event.outputs();
  const bool raised = op.results.empty() ? std::uncaught_exceptions() > frame.exceptions
                                         : stack.size() < op.results.size();
  encoder_.clear();
  encoder_.words().push((raised ? kResultRaised : 0) | (frame.is_op() ? kResultIsOp : 0));
  if (!raised) put_top(encoder_, stack, {op.results.data(), op.results.size()});
  for (const SeenTensor& tensor : encoder_.tensors()) TensorIds::prefetch(tensor);
  origins_.claim_nodes(frame.tracked);
  if (frame.has_collective) [[unlikely]] {
    collectives_.back()->leave(raised ? std::span<const c10::IValue>() : stack, raised);
    collectives_.pop_back();
  }

  const auto arguments = std::span(arguments_).subspan(frame.first_argument);
  Findings findings{frame.tracked.first_node, frame.tracked.nodes, {}, 0, {}};
  if (Program::instance != nullptr) {
    if (raised) Program::instance->await_exception();
    if (findings.nodes != 0 && !op.is_view) {
      if (const auto saved =
              saved_.find(findings.first_node, findings.nodes, arguments, encoder_.tensors())) {
        findings.saved = *saved;
      } else {
        encoder_.words()[0] |= kResultSavedUnknown;
      }
    }
  }
  const uint64_t key = signature_key(encoder_.words().words());

  std::unique_lock lock(lock_);
  if (attachments_.empty()) return;
  if (const StreamWriter* writer = attachments_[0].writer()) writer->prefetch_end(key);
  references_.clear();
  names_.clear();
  const bool is_gradient = accumulation_.parameter != nullptr && makes_gradient(frame);
  for (const SeenTensor& tensor : encoder_.tensors()) {
    const auto index = static_cast<uint32_t>(references_.size());
    references_.push_back(ids_.result(tensor, arguments, op.mutates, frame.first_id));
    if (is_gradient) set_name(tensor, accumulation_.gradient);
    if (references_.back().storage >= frame.first_id && !is_gradient) continue;
    if (const NameId name = find_name(tensor)) names_.push_back({index, name});
  }
  if ((wants() & kRecordedMemory) != 0) show_storages(frame.first_id);

  if (frame.has_values || frame.has_draft) {
    lock.unlock();
    end_values(frame, raised, findings);
    lock.lock();
  }
  if ((wants() & kRecordedMemory) != 0 && frame.role != Role::kInner &&
      !leaves_memory_to_parent()) {
    findings.memory = take_memory_events(lock, time_ns);
  }
  const Event results{encoder_.words().words(), references_, time_ns, key, names_};
  raised_.store(!raised                     ? Raised::kNo
                : origins_.open_nodes() > 0 ? Raised::kInBackward
                                            : Raised::kYes,
                std::memory_order_relaxed);
  for (Attachment& attachment : attachments_) {
    if (frame.role != Role::kInner || attachment.wants(kRecordedInner)) {
      attachment.end(results, findings);
    }
  }
}

[[gnu::noinline]] void ThreadRecorder::end_values(Frame& frame, bool raised, Findings& findings) {
  // A mode or subclass has called the operator again, and that nested call has the summaries.
  if (frame.reentered) return;
  if (frame.has_values) {
    values_.end(frame.op->traits, encoder_.tensors());
    findings.values = values_.values();
    findings.random_state = values_.random_state();
    findings.settings = values_.settings();
    if (values_.alarming()) raise_alarm();
  }
  if (frame.has_replay) {
    end_replay(frame.op->traits, !raised && are_plain_values(encoder_.words().words().subspan(1)));
  }
  if (frame.has_draft) {
    const Draft& last = drafts_.back();
    capture_note_ =
        last.capturer->end(last.draft, frame.tracked.origin->record.key ^ frame.op->name.key,
                           frames_.size() > 1 && frames_[frames_.size() - 2].role == Role::kKernel,
                           last.capturer->wants_non_finite(last.draft) && frame.has_values &&
                               values_.made_non_finite());
    findings.capture = capture_note_;
  }
}

[[gnu::noinline]] void ThreadRecorder::collect_summaries(bool waits) {
  values_.queue().collect(waits, [this](const Delivery& delivery) {
    if (delivery.alarm) raise_alarm();
    const std::scoped_lock lock(lock_);
    for (Attachment& attachment : attachments_) attachment.resolve(delivery);
  });
}

void ThreadRecorder::begin_range(const at::RecordFunction& event) {
  if (skipped_depth_ > 0 || wants() == 0) return;
  constexpr std::string_view kNodePrefix = torch_name("autograd.node_range");
  const std::string_view name = adapter::name_of(event);
  guarded([&] {
    if (name.starts_with(kNodePrefix)) {
      const std::string_view node = name.substr(kNodePrefix.size());
      if (origins_.begin_node(event, node, frames_.size())) write_marker(kCompiledRegionName, node);
      if (origins_.accumulates_gradient()) begin_accumulation(origins_.frame_of_node());
      if (Recording::any_in_setup()) end_setup(false);
      if ((wants() & kRecordedValues) != 0 && starts_unseeded_backward(origins_.open_nodes()))
        write_marker(kBackwardRootName, node);
    } else if (is_torch_name("compile.region_range", name)) {
      regions_.push_back(&event);
      origins_.count_region(1);
      write_marker(kCompiledRegionName, name);
    } else if (event.seqNr() >= 0) {
      origins_.announce_function(event,
                                 locate(Text::intern(name), Locator::top_frame(), frames_.size()));
    }
  });
}

void ThreadRecorder::end_range(const at::RecordFunction& event) {
  if (origins_.end_node(event)) {
    if (accumulation_.nodes <= origins_.open_nodes()) return;
    // A hook may have replaced the gradient, as DDP's does with a view of its bucket.
    name_gradient();
    accumulation_ = {};
    return;
  }
  if (regions_.empty() || regions_.back() != &event) return;
  regions_.pop_back();
  origins_.count_region(-1);
}

void ThreadRecorder::begin_scope(const at::RecordFunction& event) {
  if (skipped_depth_ > 0) return;
  guarded([&] {
    const std::scoped_lock lock(lock_);
    origins_.scopes().push(event);
  });
  if (Program::instance != nullptr && is_torch_name("python.step_range", adapter::name_of(event))) {
    if (const OptimizerStep step = Program::instance->begin_optimizer_step(); step.changes_state) {
      step_ = step;
      step_event_ = &event;
    }
  }
}

void ThreadRecorder::end_optimizer_step(const at::RecordFunction& event) {
  if (step_event_ != &event) return;
  step_ = {};
  step_event_ = nullptr;
  Program::instance->end_optimizer_step();
}

void ThreadRecorder::end_scope(const at::RecordFunction& event) {
  bool changed = false;
  {
    const std::scoped_lock lock(lock_);
    if (!origins_.scopes().remove(event)) return;
    for (const Attachment& attachment : attachments_) {
      changed |= attachment.recording().count_optimizer_step();
    }
  }
  if (changed) windows_changed();
}

[[gnu::noinline]] void ThreadRecorder::follow_parent() {
  bool changed = false;
  {
    const std::scoped_lock lock(lock_);
    for (const Attachment& attachment : attachments_) {
      changed |= attachment.recording().follow_parent();
    }
  }
  if (changed) windows_changed();
}

void ThreadRecorder::prepare(uint64_t recording) {
  const std::scoped_lock lock(lock_);
  for (Attachment& attachment : attachments_) {
    if (attachment.recording().id() == recording) attachment.prepare();
  }
}

void ThreadRecorder::flush() {
  const std::scoped_lock lock(lock_);
  for (Attachment& attachment : attachments_) attachment.flush();
}

void ThreadRecorder::thread_ended() {
  values_.unwind(0);
  replay_.unwind(0);
  drafts_.clear();
  const std::scoped_lock lock(lock_);
  for (Attachment& attachment : attachments_) attachment.change_thread();
  skipped_depth_ = 0;
  frames_.clear();
  arguments_.clear();
  regions_.clear();
  collectives_.clear();
  accumulation_ = {};
  step_ = {};
  step_event_ = nullptr;
  raised_ = Raised::kNo;
  origins_.thread_ended();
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
  uint64_t wants = 0;
  capturer_.reset();
  for (const Attachment& attachment : attachments_) {
    const RecordingOptions& options = attachment.recording().options();
    if (options.consumer) flush = options.consumer->flush;
    if (attachment.recording().capturer()) capturer_ = attachment.recording().capturer();
    if (attachment.recording().follows_parent()) wants |= kFollowsParent;
    wants |= kWantsCalls | options.recorded | (options.stop_on_nan ? kWantsAlarms : 0);
  }
  flush_ = flush;
  wants_ = wants | (capturer_ ? kWantsCaptures : 0);
}

void ThreadRecorder::forget_tensors(DroppedStorages& dropped) {
  const std::scoped_lock lock(lock_);
  ids_.clear(dropped);
}

}  // namespace torchtap::adapter
