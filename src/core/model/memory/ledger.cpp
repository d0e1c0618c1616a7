#include "core/model/memory/ledger.h"

#include "core/model/semantics.h"
#include "core/reader/tensor_text.h"

namespace torchtap::model {

void MemoryLedger::read(Reader& reader, Progress& progress) {
  reader.include_memory();
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    see(*call);
  }
  finish();
}

void MemoryLedger::see(const Call& call) {
  if (call.inner() || !call.header().has(kRecordedMemory)) return;
  Process& process = process_of(call);
  BlockTable& blocks = process.blocks;
  if (call.context.step > process.step) {
    if (blocks.last_call) {
      for (MemoryObserver* observer : observers_) observer->on_step(blocks);
    }
    process.step = call.context.step;
    ++process.period;
  }
  if (!call.memory.empty()) apply_events(process, call);

  // The memory of a marker belongs to the call around it, or to the next.
  if (call.is_event() && !call.event()) return;
  const bool uses = (call.at(Level::kOp) && !call.compiling()) || call.event();
  if (!uses && call.memory.empty() && !(call.depth == 0 && (call.marker() || call.failed())))
    return;

  const KnownCall known = keep(process, call);
  if (!call.within_op || !call.memory.empty() || !call.finished()) claim(process, known, call);
  if (uses) process.uses.see(sites_, blocks, call, known, call_blocks_);
  for (MemoryPool& pool : blocks.pools) {
    PoolMoment moment = pool.highest.value_or(pool.moment(blocks.tick));
    moment.call = known;
    if (pool.failure) pool.failure->call = known;
    for (MemoryObserver* observer : observers_) observer->on_moment(pool, moment, call);
    if (process.claimed_tick != blocks.tick) continue;
    pool.changed = false;
    pool.highest = pool.failure = std::nullopt;
  }
  blocks.last_call = known;
  if (process.claimed_tick == blocks.tick) retire(blocks, known);
  if (!uses) return;
  for (MemoryObserver* observer : observers_) observer->on_call(blocks, call, call_blocks_);
  if (is_return_of_model(call)) ++process.period;
}

void MemoryLedger::finish() {
  for (auto& [key, process] : processes_) end_span(process);
}

MemoryLedger::Process& MemoryLedger::process_of(const Call& call) {
  const auto [found, added] = processes_.try_emplace(call.process_key());
  if (added) found->second.blocks.info = call.header().process;
  return found->second;
}

MemoryPool& MemoryLedger::pool_of(Process& process, uint16_t device, const Call& call) {
  for (MemoryPool& pool : process.blocks.pools) {
    if (pool.device == device) return pool;
  }
  constexpr size_t kMaxDevices = 256;
  if (process.blocks.pools.size() == kMaxDevices) return process.blocks.pools.back();
  MemoryPool& pool = process.blocks.pools.emplace_back(
      MemoryPool{spans_.size(), &process.blocks, device,
                 device_name(DeviceCode::unpack(device), call.header())});
  spans_.push_back(0);
  open_span(pool);
  return pool;
}

void MemoryLedger::open_span(MemoryPool& pool) {
  const size_t span = spans_[pool.index]++;
  pool = {pool.index, pool.process, pool.device, pool.name};
  if (openings_ == nullptr) {
    pool.opening = kUnknownOpening;
  } else if (pool.index < openings_->size() && span < (*openings_)[pool.index].size()) {
    pool.opening = (*openings_)[pool.index][span];
  }
  pool.bytes = pool.opening;
}

void MemoryLedger::apply_events(Process& process, const Call& call) {
  BlockTable& blocks = process.blocks;
  if (process.batch && call.memory_batch != *process.batch + 1) {
    end_span(process);
    for (MemoryPool& pool : blocks.pools) open_span(pool);
    blocks.span_start = process.claimed_tick = ++blocks.tick;
  }
  process.batch = call.memory_batch;
  const bool compiled = call.compiled() || (blocks.last_call && blocks.last_call->compiled);
  for (const MemoryEvent& event : call.memory) {
    blocks.apply(pool_of(process, event.device, call), event, compiled);
  }
  blocks.end_batch();
}

KnownCall MemoryLedger::keep(Process& process, const Call& call) {
  if (call.at(Level::kOp)) ++process.position;
  return std::make_shared<const CallFacts>(
      CallFacts{call.key, call.id, process.position, call.context.step, process.period,
                call.start_ns, call.start_ns + call.duration_ns, &sites_.place_of(call),
                call.phase(), call.recomputed(), call.compiled(), call.finished()});
}

// Gives the call the blocks that are new. Those that follow a compiled call are from Inductor's
// code, unless BlockUses finds them among this call's results.
void MemoryLedger::claim(Process& process, const KnownCall& known, const Call& call) {
  BlockTable& blocks = process.blocks;
  const bool after_compiled = blocks.last_call && blocks.last_call->compiled && !call.compiled();
  const KnownCall& maker = after_compiled ? blocks.last_call : known;
  for (auto block = blocks.alive.rbegin();
       block != blocks.alive.rend() && block->born > process.claimed_tick; ++block) {
    if (!block->made) block->made = maker;
  }
  for (Block& block : blocks.ended) {
    if (!block.made) block.made = maker;
  }
  process.claimed_tick = blocks.tick;
}

void MemoryLedger::retire(BlockTable& blocks, const KnownCall& freed) {
  for (Block& block : blocks.ended) {
    block.freed = freed;
    for (MemoryObserver* observer : observers_) observer->on_block(block);
  }
  blocks.ended.clear();
}

// Blocks that no call has claimed are at no moment, and are left out.
void MemoryLedger::end_span(Process& process) {
  BlockTable& blocks = process.blocks;
  const auto unclaimed = [](const Block& block) { return !block.made; };
  blocks.ended.remove_if(unclaimed);
  blocks.alive.remove_if(unclaimed);
  for (MemoryObserver* observer : observers_) observer->on_span_end(blocks);
  retire(blocks, blocks.last_call);
  for (Block& block : blocks.alive) {
    block.died = blocks.tick + 1;
    for (MemoryObserver* observer : observers_) observer->on_block(block);
  }
  blocks.alive.clear();
  blocks.by_storage.clear();
  process.uses = {};
}

}  // namespace torchtap::model
