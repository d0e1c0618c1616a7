#include "core/questions/memory/growth.h"

#include "base/text/strings.h"
#include "core/model/semantics.h"

namespace torchtap::questions::memory {
namespace {

constexpr uint64_t kMinRises = kMinSteps - 1;
constexpr uint64_t kMaxScalarBytes = 16;

// The bits of Block::Descent::counted for a clock.
uint8_t young_bit(size_t clock) { return static_cast<uint8_t>(1U << (2 * clock)); }
uint8_t old_bit(size_t clock) { return static_cast<uint8_t>(2U << (2 * clock)); }

std::pair<size_t, const SourceLine*> line_key_of(const Block& block) {
  return {block.pool->index, block.made->place->line};
}

// Weights and state can be made one at a time, as for the experts of a mixture.
bool can_leak(const Block& block) {
  return block.made && !block.seen_late && block.role != MemoryKind::kParameter &&
         block.role != MemoryKind::kOptimizerState;
}

GrowthCause cause_of(const Block& block, uint64_t position) {
  if (block.is_saved_at(position)) return GrowthCause::kSaved;
  if (block.graphs > 0) return GrowthCause::kGraph;
  return block.small_views > 0 ? GrowthCause::kSmallView : GrowthCause::kKept;
}

}  // namespace

bool GrowthFinder::Records::note(uint64_t value, uint64_t step, uint64_t bytes) {
  if (value <= highest) return false;
  highest = value;
  if (++count == 1) first_step = step;
  if (count == 2) {
    second_step = step;
    second_bytes = bytes;
  }
  last_step = step;
  last_bytes = bytes;
  return true;
}

// A line may add to its memory only every few steps.
bool GrowthFinder::Records::continue_at(uint64_t step) const {
  return count >= kMinRises && last_bytes > second_bytes &&
         step - last_step + 1 < 2 * ((last_step - first_step + count - 2) / (count - 1));
}

void GrowthFinder::on_step(BlockTable& process) {
  Process& state = processes_[&process];
  advance(process, state, 0);
  state.has_stepped = false;
  // Only the calls of a model since the last step are inference.
  Clock& calls = state.clocks[1];
  calls.restarted_at = calls.now;
}

void GrowthFinder::on_call(BlockTable& process, const Call& call, const CallBlocks& blocks) {
  Process& state = processes_[&process];
  if (call.event() == EventKind::kOptimizerStep) state.has_stepped = true;
  if (is_return_of_model(call)) {
    // An encoder and a decoder that take turns make one round.
    const uint64_t module = mix(hash_text(call.event_name()), call.event_number());
    if (state.returned.empty() || state.returned.contains(module)) {
      state.returned.clear();
      advance(process, state, 1);
    }
    state.returned.insert(module);
  }
  if (call.event() == EventKind::kExported) {
    for (const BlockUse& use : blocks.inputs)
      state.clocks[1].lines[line_key_of(*use.block)].read = true;
  }
  if (call.event()) return;
  state.training = call.training().value_or(state.training);
  if (Clock& calls = state.clocks[1];
      call.phase() == Phase::kBackward && calls.backward_at[0] != calls.now) {
    calls.backward_at = {calls.now, calls.backward_at[0]};
  }
  follow_graph(state, process, call, blocks);
  follow_copies(state, process, call, blocks);
}

void GrowthFinder::follow_graph(Process& process, const BlockTable& table, const Call& call,
                                const CallBlocks& blocks) {
  if (is(call, Trait::kDetaches) && blocks.inputs.size() == 1 && blocks.outputs.size() == 1) {
    Block& block = *blocks.inputs[0].block;
    block.descent.detached = blocks.outputs[0].ref->id;
    if (block.descent.detached == blocks.inputs[0].ref->id) block.graphs = 0;
  }
  if (call.nodes == 0 || call.phase() == Phase::kBackward) return;
  const uint64_t step = call.context.step;
  uint32_t steps = 0;
  const Block* link = nullptr;
  for (const BlockUse& input : blocks.inputs) {
    Block& block = *input.block;
    // `hidden.detach().requires_grad_()` starts a new graph on the same memory.
    block.descent.cut |= input.requires_grad && input.ref->id == block.descent.detached;
    if (!input.requires_grad || block.graphs == 0 || block.descent.cut ||
        block.role == MemoryKind::kParameter)
      continue;
    const bool is_older = std::max(block.descent.graph_step, block.made->step) < step;
    if (block.descent.graph_steps + (is_older ? 1 : 0) <= steps) continue;
    steps = block.descent.graph_steps + (is_older ? 1 : 0);
    link = is_older ? &block : nullptr;
  }
  // A view leaves the link to the call that computes with it.
  if (is(call, Trait::kKeepsValues)) return;
  if (link != nullptr && steps >= kMinRises) {
    Growth& chain = process.chains[{link->pool->index, table.last_call->place->line}];
    if (steps >= chain.steps) {
      chain = {
          link->pool->index, GrowthCause::kGraphChain, false, table.last_call, link->shape, 0, 0,
          steps + 1U};
    }
  }
  for (const BlockUse& output : blocks.outputs) {
    output.block->descent.graph_steps = steps;
    output.block->descent.graph_step = step;
  }
}

void GrowthFinder::follow_copies(Process& process, const BlockTable& table, const Call& call,
                                 const CallBlocks& blocks) {
  if (is(call, Trait::kKeepsValues) || blocks.inputs.empty()) return;
  const Block* source = nullptr;
  if (blocks.outputs.size() == 1 && blocks.outputs[0].is_new && only_moves_elements(call)) {
    Block& copy = *blocks.outputs[0].block;
    source = std::ranges::max(blocks.inputs, {}, [](const BlockUse& use) {
               return use.block->bytes;
             }).block;
    const bool is_older = source->made->period < table.last_call->period;
    if (copy.bytes >= source->bytes)
      copy.descent.copies = source->descent.copies + (is_older ? 1 : 0);
    if (copy.descent.copies < 2) source = nullptr;
  }
  // Being copied into the next larger block is no use.
  for (const BlockUse& input : blocks.inputs) {
    const Block& block = *input.block;
    if (&block == source || !can_leak(block)) continue;
    for (size_t clock = 0; clock < process.clocks.size(); ++clock) {
      if ((block.descent.counted & old_bit(clock)) != 0 || block.descent.copies >= kMinRises) {
        process.clocks[clock].lines[line_key_of(block)].read = true;
      }
    }
  }
}

void GrowthFinder::advance(BlockTable& blocks, Process& process, size_t clock) {
  Clock& time = process.clocks[clock];
  longest_[clock] = std::max(longest_[clock], ++time.now - time.restarted_at);
  std::vector<Line*> changed;
  for (auto block = blocks.alive.rbegin();
       block != blocks.alive.rend() && block->born > time.ticks[1]; ++block) {
    const bool young = block->born > time.ticks[0];
    if (young ? !can_leak(*block) : (block->descent.counted & young_bit(clock)) == 0) continue;
    Line& line = time.lines[line_key_of(*block)];
    changed.push_back(&line);
    block->descent.counted |= young ? young_bit(clock) : old_bit(clock);
    (young ? line.bytes : line.old_bytes) += block->bytes;
    line.old_blocks += young ? 0 : 1;
    const bool copied = block->descent.copies >= kMinRises;
    line.copied |= copied;
    if (young && !copied) continue;
    // A line is described by the loss that keeps its graph, or else by its largest block.
    const GrowthCause cause = cause_of(*block, blocks.last_call->position);
    const bool again = std::exchange(line.sampled_at, time.now) == time.now;
    line.has_graph = (again && line.has_graph) || block->graphs > 0;
    if (again && std::pair(line.sample.cause == GrowthCause::kGraph, line.sample.bytes) >=
                     std::pair(cause == GrowthCause::kGraph, block->bytes)) {
      continue;
    }
    line.sample = {block->pool->index, cause, clock == 1,  block->made,
                   block->shape,       0,     block->bytes};
    if (cause != GrowthCause::kSaved && block->small_views > 0) line.sample.view = block->viewed;
  }
  for (Line* line : changed) {
    for (Records* records : {&line->of_blocks, &line->of_bytes}) {
      if (records->last_step <= time.restarted_at) records->count = 0;
    }
    line->of_blocks.note(line->old_blocks, time.now, line->old_bytes);
    line->of_bytes.note(line->bytes, time.now, line->bytes);
  }
  time.ticks = {blocks.tick, time.ticks[0]};
}

void GrowthFinder::on_block(const Block& block) {
  if (block.descent.counted == 0) return;
  const auto process = processes_.find(block.pool->process);
  if (process == processes_.end()) return;
  for (size_t clock = 0; clock < process->second.clocks.size(); ++clock) {
    if ((block.descent.counted & young_bit(clock)) == 0) continue;
    Line& line = process->second.clocks[clock].lines[line_key_of(block)];
    line.bytes -= block.bytes;
    if ((block.descent.counted & old_bit(clock)) == 0) continue;
    line.old_bytes -= block.bytes;
    --line.old_blocks;
    line.freed_by_backward |= block.freed && block.freed->phase == Phase::kBackward;
  }
}

std::optional<Growth> GrowthFinder::judge(const Line& line, const Clock& clock,
                                          bool by_model_call) {
  const bool piles_up = line.of_blocks.continue_at(clock.now);
  const Records& records = piles_up ? line.of_blocks : line.of_bytes;
  if (!piles_up && !(line.copied && records.continue_at(clock.now))) return std::nullopt;
  // A cell that is unrolled over a sequence holds its activations for one backward pass.
  if (by_model_call && line.freed_by_backward) return std::nullopt;
  if (!line.sample.call || records.last_step <= clock.restarted_at) return std::nullopt;
  Growth growth = line.sample;
  growth.steps = records.last_step - records.first_step + 1;
  growth.bytes_per_step =
      (records.last_bytes - records.second_bytes) / (records.last_step - records.second_step);
  growth.bytes = std::max(records.last_bytes, line.of_bytes.last_bytes);
  if (!piles_up && !growth.is_from_graph()) growth.cause = GrowthCause::kCopied;
  if (growth.is_from_graph()) {
    const bool had_none = clock.backward_at[1] < records.first_step;
    if (by_model_call && had_none && clock.backward_at[0] >= records.last_step) {
      growth.cause = GrowthCause::kAwaitsBackward;
    }
    growth.may_await_backward = by_model_call && clock.backward_at[0] < records.first_step;
    return growth;
  }
  if (line.read && (by_model_call || growth.call->phase == Phase::kOptimizer)) {
    growth.cause = GrowthCause::kInUse;
  } else if ((piles_up ? line.sample.bytes : growth.bytes_per_step) <= kMaxScalarBytes) {
    growth.cause = GrowthCause::kScalars;
  }
  return growth;
}

void GrowthFinder::on_span_end(BlockTable& process) {
  Process& state = processes_[&process];
  if (state.has_stepped && process.last_call) on_step(process);
  std::map<LineKey, Growth> found;
  bool has_graph = !state.chains.empty();
  for (size_t clock = 0; clock < state.clocks.size(); ++clock) {
    for (const auto& [key, line] : state.clocks[clock].lines) {
      if (const auto growth = judge(line, state.clocks[clock], clock == 1)) {
        found.emplace(key, *growth);
        has_graph |= line.has_graph;
      }
    }
  }
  for (auto [key, chain] : state.chains) {
    if (const auto known = found.find(key); known != found.end()) {
      chain.bytes_per_step = known->second.bytes_per_step;
      chain.bytes = known->second.bytes;
    }
    found[key] = chain;
  }
  for (auto& [key, growth] : found) {
    // `softmax(x).detach()` was saved by a node that is gone.
    if (growth.cause == GrowthCause::kSaved && !has_graph) growth.cause = GrowthCause::kKept;
    growth.may_await_backward &= state.training && growth.is_from_graph();
    found_[key] = growth;
  }
  processes_.erase(&process);
}

std::vector<Growth> GrowthFinder::found() const {
  auto all = map_to_vector<Growth>(found_, [](const auto& entry) { return entry.second; });
  uint64_t by_graphs = 0;
  for (const Growth& growth : all) by_graphs += growth.is_from_graph() ? growth.bytes_per_step : 0;
  std::ranges::sort(all, {}, [&](const Growth& growth) {
    return std::tuple(!growth.is_finding(),
                      UINT64_MAX - (growth.is_from_graph() ? by_graphs : growth.bytes_per_step),
                      growth.cause, UINT64_MAX - growth.bytes_per_step, growth.pool,
                      growth.call->position);
  });
  return all;
}

std::string explain(const Growth& growth) {
  const std::string_view each = growth.by_model_call ? "each call of the model" : "each step";
  switch (growth.cause) {
    case GrowthCause::kGraphChain:
      return concat(
          {"A tensor from the step before is used here without being detached, so one "
           "autograd graph reaches back through ",
           counted(growth.steps, "step"), "."});
    case GrowthCause::kGraph:
      return concat({growth.shape != nullptr && growth.shape->sizes.empty()
                         ? "The loss, or another scalar,"
                         : "The result",
                     " of ", each, " is kept with its autograd graph.",
                     growth.view ? " A small view would pin all of it even if detached." : ""});
    case GrowthCause::kSaved:
      return "These tensors are saved for backward by a graph that is kept.";
    case GrowthCause::kSmallView:
      return concat({"A small view that is kept from ", each, " pins the whole of this result."});
    case GrowthCause::kCopied:
      return concat({"At ", each, " this tensor is replaced by a larger copy."});
    case GrowthCause::kKept:
      return concat({"The result of ", each, " is kept."});
    case GrowthCause::kInUse:
      return "These tensors are read again later, as a cache's are.";
    case GrowthCause::kAwaitsBackward:
      return "These tensors are saved for a backward pass that had yet to free them.";
    case GrowthCause::kScalars:
      break;
  }
  return concat({"A number is kept from ", each, ", without a graph."});
}

std::string_view remedy(const Growth& growth) {
  if (growth.cause == GrowthCause::kGraph && growth.view)
    return "Keep `view.detach().clone()` instead, which has no graph and a storage of its own.";
  switch (growth.cause) {
    case GrowthCause::kGraphChain:
      return "Detach what one step hands to the next: `hidden = hidden.detach()`, or `total += "
             "loss.item()`.";
    case GrowthCause::kGraph:
    case GrowthCause::kSaved:
      return "Keep `loss.item()` or `tensor.detach()` instead, and evaluate under "
             "`torch.no_grad()`.";
    case GrowthCause::kSmallView:
      return "Keep a `.clone()` of the view, which has a storage of its own.";
    default:
      return "Bound or clear the list or cache that holds these tensors.";
  }
}

}  // namespace torchtap::questions::memory
