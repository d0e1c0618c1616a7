#include "core/model/memory/uses.h"

#include "core/model/semantics.h"

namespace torchtap::model {
namespace {

// One storage can hold tensors of several kinds, and counts as the first of them.
void give_role(Block& block, MemoryKind role) {
  block.role = std::min(role, block.role.value_or(role));
}

void name_block(Block& block, const TensorName& name, int64_t offset) {
  static_assert(static_cast<int>(TensorKind::kOptimizerState) ==
                static_cast<int>(MemoryKind::kOptimizerState));
  if (block.name && name.kind >= block.name->kind) {
    block.has_other_names |= offset != block.name_offset;
    return;
  }
  block.name = std::make_shared<const TensorName>(name);
  block.name_offset = offset;
  give_role(block, static_cast<MemoryKind>(name.kind));
}

// Data is an *input* until it meets a module or something that has gradients.
void follow_data(const Call& call, const CallBlocks& found) {
  const bool in_model =
      call.origin().module || call.phase() != Phase::kForward ||
      std::ranges::any_of(found.inputs, [](const BlockUse& input) {
        return input.requires_grad || input.block->from_model || input.block->role;
      });
  if (!in_model) return;
  for (const BlockUse& input : found.inputs) {
    input.block->feeds_model |= call.phase() == Phase::kForward && !call.setup;
  }
  for (const BlockUse& output : found.outputs) output.block->from_model |= output.is_new;
}

}  // namespace

void BlockUses::see(Sites& sites, BlockTable& blocks, const Call& call, const KnownCall& known,
                    CallBlocks& found) {
  if (call.context.node != node_ && (call.context.node != 0 || call.key.stream == node_stream_ ||
                                     call.phase() == Phase::kOptimizer || call.origin().module)) {
    end_node(blocks, known->position);
    node_ = call.context.node;
    node_stream_ = call.key.stream;
  }
  find_blocks(sites, blocks, call, known, false, found.inputs);
  find_blocks(sites, blocks, call, known, true, found.outputs);
  blocks.runs_model |= call.event() == EventKind::kModel || call.phase() == Phase::kBackward;
  if (call.event()) return;

  follow_data(call, found);
  if (is(call, Trait::kCopiesToNew) && found.inputs.size() == 1 && found.outputs.size() == 1) {
    found.outputs[0].block->casts_parameter = found.inputs[0].block->role == MemoryKind::kParameter;
  }
  if (stores_gradient(call)) {
    for (const BlockUse& output : found.outputs) give_role(*output.block, MemoryKind::kGradient);
  }
  if (call.context.node == 0 || is(call, Trait::kKeepsValues)) return;
  for (const BlockUse& input : found.inputs) note_backward_use(sites, call, *known, input);
}

void BlockUses::find_blocks(Sites& sites, BlockTable& blocks, const Call& call,
                            const KnownCall& known, bool results, std::vector<BlockUse>& found) {
  found.clear();
  if (results && !call.finished()) return;
  const std::optional<EventKind> event = call.event();
  const bool touches = event ? event == EventKind::kExported : !is(call, Trait::kKeepsValues);
  size_t next = 0;
  for_each_tensor(results ? call.results->values : call.arguments->values, [&](const Value& type) {
    const size_t index = next++;
    const TensorRef& ref = (results ? call.outputs : call.inputs)[index];
    Block* block = blocks.find(ref.storage);
    if (block == nullptr) return;
    const bool first = block->shape == nullptr;
    const bool is_new = first && (results || is(call, Trait::kWrapsData));
    if (first) block->shape = &sites.shape_of(call, type);
    if (!block->made || (is_new && block->made->period == known->period)) block->made = known;
    block->is_result |= block->made == known && (results || call.op().has(kOperatorKernel));
    block->from_model |= block->made->compiled && !block->seen_late;
    if (is_new && block->source == MemorySource::kExternal) block->seen_late = false;
    found.push_back(
        {block, &ref, (type.tensor().flags & TensorType::kRequiresGrad) != 0, is_new && results});

    if (const TensorName* name = results ? call.output_name(index) : call.input_name(index)) {
      // Weights from safetensors are first seen as bytes.
      if (!block->name) block->shape = &sites.shape_of(call, type);
      name_block(*block, *name, ref.offset);
    }
    if (event == EventKind::kOptimizerStep) give_role(*block, MemoryKind::kParameter);
    if (event == EventKind::kSavedByFunction ||
        std::ranges::binary_search(call.saved, saved_tensor(index, results))) {
      if (!block->is_saved_at(known->position)) {
        block->saved_by = known->place;
        block->node = event ? sites.keep(call.event_name()) : OptionalText();
      }
      block->saved_until = kNever;
    }
    const uint64_t bytes = saturating_product(std::array{
        saturating_product(type.sizes()), call.header().element_bytes(type.tensor().dtype)});
    if (results && !touches && bytes == block->view_bytes) block->viewed = known;
    if (!touches && !is_new) return;
    block->last_use = known;
    if (call.phase() == Phase::kForward) block->last_forward_position = known->position;
    if (bytes > block->bytes / 4) block->last_whole_use = known->position;
  });
}

// What backward reads of forward's memory has been saved, also where the recorder cannot see that:
// by a hook, as under checkpointing, or by a node that torch does not show.
void BlockUses::note_backward_use(Sites& sites, const Call& call, const CallFacts& known,
                                  const BlockUse& use) {
  Block& block = *use.block;
  const bool from_forward = block.made->recomputed ? !call.recomputed()
                                                   : block.made->phase == Phase::kForward &&
                                                         block.last_forward_position != 0;
  if (block.role || (!from_forward && (block.saved_by == nullptr || call.recomputed()))) return;
  if (block.saved_by == nullptr || !call.recomputed()) {
    block.saved_by = known.place;
    if (call.context.node_name) block.node = sites.keep(*call.context.node_name);
  }
  block.saved_until = kNever;
  // Checkpointing keeps its inputs until the last node of its region has run.
  if (call.recomputed() || (call.context.flags & kContextRetainsGraph) != 0) return;
  used_by_node_.push_back(use.ref->storage);
}

void BlockUses::end_node(BlockTable& blocks, uint64_t position) {
  for (const uint64_t storage : used_by_node_) {
    if (Block* block = blocks.find(storage)) block->saved_until = position;
  }
  used_by_node_.clear();
}

}  // namespace torchtap::model
