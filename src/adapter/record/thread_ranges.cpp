// How a ThreadRecorder follows the ranges that torch reports around calls: autograd's nodes and
// functions, compiled regions, and the program's scopes.
#include <torch/csrc/autograd/graph_task.h>

#include "adapter/record/observer.h"
#include "adapter/record/thread_recorder.h"

namespace torchtap::adapter {

// Called as each node begins. True for the first node of a backward pass whose initial gradient
// came from the caller.
bool ThreadRecorder::starts_unseeded_backward() const {
  static constinit std::atomic<int> latest_pass = -1;
  const int pass = torch::autograd::get_current_graph_task_id();
  if (pass <= latest_pass.load(std::memory_order_relaxed)) return false;
  latest_pass = pass;
  return !backward_is_seeded.exchange(false) && origins_.open_nodes() == 1;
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
      if ((wants() & kRecordedValues) != 0 && starts_unseeded_backward())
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

}  // namespace torchtap::adapter
