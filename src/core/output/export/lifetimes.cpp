#include "core/output/export/lifetimes.h"

#include "core/output/export/groups.h"

namespace torchtap::output {
namespace {

const ProcessInfo& process_of(const Block& block) { return block.pool->process->info; }

// Null for memory that no recorded call has made.
const CallFacts* maker_of(const Block& block) {
  return block.seen_late ? nullptr : block.made.get();
}

template <uint64_t CallFacts::* Member>
void put_fact(Column& out, const CallFacts* call) {
  call != nullptr ? out.count(call->*Member) : out.null();
}

template <OptionalText SourceLine::* File>
void fill_made_file(Column& out, const Block& block) {
  block.seen_late ? out.null() : out.text_if(block.made->place->line->*File);
}

template <uint32_t SourceLine::* Line>
void fill_made_line(Column& out, const Block& block) {
  const uint32_t line = block.made->place->line->*Line;
  out.count_if(!block.seen_late && line != 0, line);
}

void fill_block_kind(Column& out, const Block& block) {
  out.text(name_in(kMemoryKindNames,
                   block.kind_at(block.made->position, *block.pool->process->last_call)));
}

void fill_block_shape(Column& out, const Block& block) {
  if (block.shape == nullptr) return out.null();
  for (const int64_t size : block.shape->sizes) out.child().count_if(size != kUnknownSize, size);
  out.end_list();
}

using Type = Column::Type;

constexpr auto kLifetimeFields = std::to_array<Field<Block>>({
    {"process", Type::kText,
     [](auto& out, auto& row) { out.text(process_label(process_of(row))); }},
    {"device", Type::kText, [](auto& out, auto& row) { out.text(row.pool->name); }},
    {"bytes", Type::kInt, [](auto& out, auto& row) { out.count(row.bytes); }},
    {"kind", Type::kText, fill_block_kind},
    {"source", Type::kText,
     [](auto& out, auto& row) { out.text(name_in(kMemorySourceNames, row.source)); }},
    {"name", Type::kText,
     [](auto& out, auto& row) { row.name ? out.text(row.name->name) : out.null(); }},
    {"dtype", Type::kText,
     [](auto& out, auto& row) { row.shape ? out.text(row.shape->dtype) : out.null(); }},
    {"shape", Type::kInts, fill_block_shape},
    {"storage", Type::kInt,
     [](auto& out, auto& row) { row.storages.empty() ? out.null() : out.count(row.storages[0]); }},
    {"op", Type::kText, [](auto& out, auto& row) { out.text_if(row.op()); }},
    {"module", Type::kText, [](auto& out, auto& row) { out.text_if(row.module()); }},
    {"file", Type::kText, fill_made_file<&SourceLine::file>},
    {"line", Type::kInt, fill_made_line<&SourceLine::line>},
    {"user_file", Type::kText, fill_made_file<&SourceLine::user_file>},
    {"user_line", Type::kInt, fill_made_line<&SourceLine::user_line>},
    {"made_by", Type::kInt,
     [](auto& out, auto& row) { put_fact<&CallFacts::id>(out, maker_of(row)); }},
    {"last_used_by", Type::kInt,
     [](auto& out, auto& row) { put_fact<&CallFacts::id>(out, row.last_use.get()); }},
    {"freed_by", Type::kInt,
     [](auto& out, auto& row) { put_fact<&CallFacts::id>(out, row.freed.get()); }},
    {"made_step", Type::kInt,
     [](auto& out, auto& row) { put_fact<&CallFacts::step>(out, maker_of(row)); }},
    {"freed_step", Type::kInt,
     [](auto& out, auto& row) { put_fact<&CallFacts::step>(out, row.freed.get()); }},
    {"start_ns", Type::kInt,
     [](auto& out, auto& row) { put_fact<&CallFacts::start_ns>(out, maker_of(row)); }},
    {"end_ns", Type::kInt,
     [](auto& out, auto& row) { put_fact<&CallFacts::end_ns>(out, row.freed.get()); }},
    {"saved", Type::kBool, [](auto& out, auto& row) { out.boolean(row.saved_by != nullptr); }},
    {"node", Type::kText, [](auto& out, auto& row) { out.text_if(row.node); }},
});

}  // namespace

LifetimeTable::LifetimeTable(const BatchSink& sink) : table_(kLifetimeFields, sink) {}

void LifetimeTable::finish() {
  ledger_.finish();
  table_.flush();
}

}  // namespace torchtap::output
