#include "adapter/record/kernel_call.h"

#include <map>
#include <vector>

#include "adapter/record/observer.h"
#include "adapter/record/thread_recorder.h"
#include "format/values.h"

namespace torchtap::adapter {

struct KernelOperator {
  const Text* name = nullptr;
  std::vector<Word> definition;
  OperatorTraits traits;
};

const KernelOperator& define_kernel(const std::string& name,
                                    std::span<const KernelParameter> parameters, bool declared) {
  KernelOperator op{&Text::intern(name), {}, {}};
  op.traits.is_kernel = true;
  op.traits.reads_only_declared = declared;
  WordBuffer note;
  note.push(0);
  put_text(note, op.name->view);
  put_text(note, "");
  note.push(parameters.size());
  for (const auto& [parameter, use] : parameters) {
    put_text(note, Text::of(parameter).view);
    note.push(use == Use::kOverwritten ? kParameterMutated | kParameterKeywordOnly
              : use == Use::kMutated   ? kParameterMutated
                                       : 0);
    op.traits.uses.push_back(use);
  }
  note.push(kOperatorKernel);
  op.definition.assign(note.words().begin(), note.words().end());

  using Key = std::pair<std::vector<Word>, std::vector<Use>>;
  static auto* const kernels = new std::map<Key, KernelOperator>();
  const auto [found, added] = kernels->try_emplace({op.definition, op.traits.uses}, op);
  if (added) found->second.definition[0] = new_operator_number();
  return found->second;
}

bool records_kernels() {
  return recording_period != 0 && recorder_of_this_thread().records_kernels();
}

bool launches_declared_kernel() {
  const ThreadRecorder* thread = recorder_of_this_thread_if_any();
  return thread != nullptr && thread->launches_declared_kernel();
}

KernelCall::KernelCall(const KernelOperator& op, std::span<const KernelArgument> arguments)
    : op_(op), thread_(recorder_of_this_thread()) {
  thread_.begin_kernel(op, arguments);
}

KernelCall::~KernelCall() {
  // In a child that was forked meanwhile, the recorder is the parent's.
  if (recorder_of_this_thread_if_any() == &thread_) thread_.end_kernel(op_, raised_);
}

// A kernel that a custom operator launches is inner, and that operator's call stands for it.
bool ThreadRecorder::records_kernels() const {
  return (wants() & kRecordedValues) != 0 && skipped_depth_ == 0 &&
         (frames_.empty() || frames_.back().role == Role::kPassesOn ||
          frames_.back().route.handler);
}

void ThreadRecorder::begin_kernel(const KernelOperator& op,
                                  std::span<const KernelArgument> arguments) {
  kernel_ = {};
  guarded([&] {
    const TrackedCall tracked = locate(*op.name, Locator::top_frame(), frames_.size());
    // The compiler runs kernels to time them.
    if (tracked.origin->compiling) return;
    encoder_.clear();
    uses_.clear();
    WordBuffer& words = encoder_.words();
    words.append(std::array{op.definition[0], static_cast<Word>(Role::kKernel)});
    for (size_t index = 0; index < arguments.size(); ++index) {
      encoder_.put_kernel_argument(arguments[index]);
      uses_.resize(encoder_.tensors().size(), op.traits.uses[index]);
    }

    std::unique_lock lock(lock_);
    if (attachments_.empty()) return;
    identify_arguments();
    lock.unlock();
    const bool replayable = (wants() & kRecordedReplay) != 0;
    values_.begin(op.traits, {}, encoder_.tensors(), uses_, {.replayable = replayable});
    if (replayable) begin_replay(op.traits, tracked, false);
    lock.lock();
    kernel_ = {true, op.traits.reads_only_declared, replayable, capturer_};
    Context& context = origins_.context(tracked);
    Event begun{words.words(), references_, monotonic_ns()};
    begun.names = names_;
    raised_ = Raised::kNo;
    for (Attachment& attachment : attachments_) {
      if (!attachment.wants(kRecordedValues)) continue;
      attachment.begin(op.definition, begun, *tracked.origin, context);
    }
  });
  skipped_depth_ = 1;
}

void ThreadRecorder::end_kernel(const KernelOperator& op, bool raised) {
  uint64_t time_ns = monotonic_ns();
  guarded([&] {
    if (!kernel_.recorded) return;
    if (raised) Program::instance->await_exception();
    // It has an index like any call, although no script could repeat it.
    if (kernel_.capturer) kernel_.capturer->end(std::nullopt, 0, false, false);
    values_.end(op.traits, {});
    if (values_.alarming()) raise_alarm();
    if (kernel_.has_replay) {
      end_replay(op.traits, false);
      replay_.unwind(replay_.depth() - 1);
    }
    Findings findings;
    findings.values = values_.values();
    findings.settings = values_.settings();
    const std::array<Word, 1> results{kResultIsOp | (raised ? kResultRaised : 0)};
    std::unique_lock lock(lock_);
    if ((wants() & kRecordedMemory) != 0) findings.memory = take_memory_events(lock, time_ns);
    raised_ = !raised                     ? Raised::kNo
              : origins_.open_nodes() > 0 ? Raised::kInBackward
                                          : Raised::kYes;
    for (Attachment& attachment : attachments_) {
      if (attachment.wants(kRecordedValues)) attachment.end({results, {}, time_ns}, findings);
    }
  });
  kernel_ = {};
  if (!raised) after_call();
}

}  // namespace torchtap::adapter
