#include "core/output/export/tables.h"

#include <array>
#include <optional>
#include <span>
#include <string>

#include "base/text/numbers.h"
#include "core/model/call_tensors.h"
#include "core/model/cost.h"
#include "core/model/memory/survey.h"
#include "core/output/export/groups.h"
#include "core/output/export/lifetimes.h"
#include "core/output/fact_text.h"
#include "core/output/source_text.h"
#include "core/output/text.h"
#include "core/reader/tensor_text.h"

namespace torchtap::output {
namespace {

using enum Column::Type;

struct CallRow {
  const Entry& entry;
  const Call& call;
  const std::string& process;
};

struct ListedRow : CallRow {
  Level level;
  uint64_t epoch_ns;  // The Unix time from which calls' times are counted.
};

struct TensorRow : CallRow {
  std::string_view role;
  size_t position;
  uint64_t number;
  const CallTensor& tensor;
  const TensorValues* values;
  const TensorName* name;
  SharedName holder;  // Without a name: the named tensor that it is a view of.

  const TensorName* name_or_holder() const { return name != nullptr ? name : holder.get(); }
  TensorType type() const { return tensor.type.tensor(); }
  bool has(TensorType::Flag flag) const { return (type().flags & flag) != 0; }
  bool checked() const { return values != nullptr && values->checked(); }
};

std::optional<double> as_real(const Value& value) {
  switch (value.tag) {
    case Tag::kBool:
      return value.operand != 0;
    case Tag::kInt:
      return static_cast<double>(value.integer());
    case Tag::kUnsigned:
      return static_cast<double>(value.body[0]);
    case Tag::kFloat:
      return value.real();
    default:
      return std::nullopt;
  }
}

void fill_scalars(Column& out, const ListedRow& row) {
  for (const Argument& argument : arguments_of(row.call)) {
    if (const auto number = as_real(argument.value())) {
      out.child(0).text(argument.parameter->name);
      out.child(1).real(*number);
    }
  }
  out.end_list();
}

void fill_result(Column& out, const ListedRow& row) {
  const bool single = row.call.finished() && row.call.results->value_count == 1;
  const auto number =
      single ? as_real(ValueReader(row.call.results->values).value()) : std::nullopt;
  number ? out.real(*number) : out.null();
}

void fill_scopes(Column& out, const ListedRow& row) {
  for (const std::string_view name : row.call.scopes()) out.child().text(name);
  out.end_list();
}

void fill_optional(Column& out, std::optional<uint64_t> number) {
  out.count_if(number.has_value(), number.value_or(0));
}

void fill_flag(Column& out, std::optional<bool> flag) { flag ? out.boolean(*flag) : out.null(); }

// Null if the trace was written without this kRecorded option.
void fill_recorded(Column& out, const CallRow& row, uint64_t option, bool flag) {
  row.call.header().has(option) ? out.boolean(flag) : out.null();
}

template <std::string CallError::* Member>
void fill_error(Column& out, const ListedRow& row) {
  const Call& call = row.call;
  call.failed() && !call.error->type.empty() ? out.text(*call.error.*Member) : out.null();
}

template <void (*Fill)(Column&, const Collective&)>
void fill_collective(Column& out, const ListedRow& row) {
  const std::optional<Collective>& collective = row.call.collective;
  collective ? Fill(out, *collective) : out.null();
}
void put_group(Column& out, const Collective& collective) { out.text(collective.group); }
void put_members(Column& out, const Collective& collective) {
  for (const int64_t rank : collective.ranks()) out.child().integer(rank);
  out.end_list();
}
void put_sequence(Column& out, const Collective& collective) { out.count(collective.sequence); }
void put_peer(Column& out, const Collective& collective) {
  collective.peer >= 0 ? out.integer(collective.peer) : out.null();
}
void put_worker(Column& out, const Collective& collective) { out.boolean(collective.worker); }
void put_state(Column& out, const Collective& collective) {
  out.text(state_name(collective.state));
}
void put_end(Column& out, const Collective& collective) {
  out.count_if(collective.has_ended(), collective.end_ns);
}

void fill_event(Column& out, const ListedRow& row) {
  const std::optional<EventKind> kind = row.call.event();
  kind ? out.text(event_kind_name(*kind)) : out.null();
}

void fill_rank(Column& out, const CallRow& row) {
  const int64_t rank = row.call.header().process.rank;
  rank < 0 ? out.null() : out.integer(rank);
}

void fill_sizes(Column& out, Words sizes) {
  for (const Word size : sizes)
    out.child().count_if(static_cast<int64_t>(size) != kUnknownSize, size);
  out.end_list();
}

void fill_elements(Column& out, const TensorRow& row) {
  uint64_t elements = 1;
  for (const Word size : row.tensor.type.sizes()) {
    if (static_cast<int64_t>(size) < 0 || __builtin_mul_overflow(elements, size, &elements)) {
      return out.null();
    }
  }
  out.count(elements);
}

void fill_flags(Column& out, const TensorRow& row) {
  for (const auto& [flag, name] : kTensorFlagNames) {
    if (row.has(flag)) out.child().text(name);
  }
  out.end_list();
}

template <OptionalText Origin::* Member>
void fill_origin(Column& out, const ListedRow& row) {
  out.text_if(row.call.origin().*Member);
}

template <bool (Call::*Test)() const>
void fill_test(Column& out, const ListedRow& row) {
  out.boolean((row.call.*Test)());
}

template <uint64_t Cost::* Member>
void fill_cost(Column& out, const ListedRow& row) {
  out.count(std::min<uint64_t>(row.entry.cost.*Member, INT64_MAX));
}

template <uint64_t Summary::* Member>
void fill_tally(Column& out, const TensorRow& row) {
  row.checked() ? out.count(row.values->summary.*Member) : out.null();
}

// Of the finite elements.
template <double (*Figure)(const TensorValues&)>
void fill_figure(Column& out, const TensorRow& row) {
  row.checked() && row.values->finite() != 0 ? out.real(Figure(*row.values)) : out.null();
}
double minimum(const TensorValues& values) { return values.summary.min; }
double maximum(const TensorValues& values) { return values.summary.max; }
double mean(const TensorValues& values) { return values.mean(); }
double norm(const TensorValues& values) { return values.norm(); }

constexpr auto kCallFields = std::to_array<Field<ListedRow>>({
    {"process", kText, [](auto& out, auto& row) { out.text(row.process); }},
    {"index", kInt, [](auto& out, auto& row) { out.count(row.entry.index); }},
    {"op", kText, [](auto& out, auto& row) { out.text(row.call.op().name); }},
    {"overload", kText, [](auto& out, auto& row) { out.text(row.call.op().overload); }},
    {"api", kText, fill_origin<&Origin::api>},
    {"module", kText, fill_origin<&Origin::module>},
    {"module_class", kText, fill_origin<&Origin::module_class>},
    {"root_class", kText, fill_origin<&Origin::root_class>},
    {"file", kText, [](auto& out, auto& row) { out.text_if(row.call.origin().file); }},
    {"line", kInt,
     [](auto& out, auto& row) {
       out.count_if(row.call.origin().line != 0, row.call.origin().line);
     }},
    {"function", kText, [](auto& out, auto& row) { out.text_if(row.call.origin().function); }},
    {"phase", kText, [](auto& out, auto& row) { out.text(phase_name(row.call.phase())); }},
    {"step", kInt, [](auto& out, auto& row) { out.count(row.call.context.step); }},
    {"scopes", kTexts, fill_scopes},
    {"thread", kInt, [](auto& out, auto& row) { out.count(row.call.thread.number); }},
    {"tid", kInt, [](auto& out, auto& row) { out.integer(row.call.thread.tid); }},
    {"pid", kInt, [](auto& out, auto& row) { out.integer(row.call.header().process.pid); }},
    {"rank", kInt, [](auto& out, auto& row) { fill_rank(out, row); }},
    {"node", kText, [](auto& out, auto& row) { out.text_if(row.call.context.node_name); }},
    {"forward_op", kText, [](auto& out, auto& row) { out.text_if(row.call.context.forward_op); }},
    {"forward_index", kInt,
     [](auto& out, auto& row) { fill_optional(out, row.entry.forward_index); }},
    {"recomputed", kBool, fill_test<&Call::recomputed>},
    {"compiled", kBool, fill_test<&Call::compiled>},
    {"compiling", kBool, fill_test<&Call::compiling>},
    {"id", kInt, [](auto& out, auto& row) { out.count(row.call.id); }},
    {"parent", kInt, [](auto& out, auto& row) { fill_optional(out, row.call.parent); }},
    {"depth", kInt, [](auto& out, auto& row) { out.count(row.call.depth); }},
    {"in_kernel", kBool, fill_test<&Call::inner>},
    {"start_ns", kInt, [](auto& out, auto& row) { out.count(row.call.start_ns); }},
    {"start_unix_ns", kInt,
     [](auto& out, auto& row) { out.count(row.epoch_ns + row.call.start_ns); }},
    {"duration_ns", kInt, [](auto& out, auto& row) { out.count(row.call.duration_ns); }},
    {"self_ns", kInt, [](auto& out, auto& row) { out.count(row.call.self_ns(row.level)); }},
    {"raised", kBool, fill_test<&Call::failed>},
    {"finished", kBool, fill_test<&Call::finished>},
    {"flops", kInt, fill_cost<&Cost::flops>},
    {"bytes", kInt, fill_cost<&Cost::bytes>},
    {"scalars", kRealsByName, fill_scalars},
    {"result", kReal, fill_result},
    {"text", kText, [](auto& out, auto& row) { out.text(text_of(row.entry)); }},
    {"host", kText,
     [](auto& out, auto& row) { out.text_if(row.call.header().process.host.known()); }},
    {"user_file", kText, [](auto& out, auto& row) { out.text_if(row.call.origin().user.file); }},
    {"user_line", kInt,
     [](auto& out,
        auto&
            row) { out.count_if(row.call.origin().user.line != 0, row.call.origin().user.line); }},
    {"user_function", kText,
     [](auto& out, auto& row) { out.text_if(row.call.origin().user.function); }},
    {"package_file", kText,
     [](auto& out, auto& row) { out.text_if(package_file(row.call.origin())); }},
    {"setup", kBool,
     [](auto& out, auto& row) { fill_recorded(out, row, kRecordedProgram, row.call.setup); }},
    {"grad_enabled", kBool, [](auto& out, auto& row) { fill_flag(out, row.call.grad_enabled()); }},
    {"training", kBool, [](auto& out, auto& row) { fill_flag(out, row.call.training()); }},
    {"interrupted", kBool, fill_test<&Call::interrupted>},
    {"error_type", kText, fill_error<&CallError::type>},
    {"error_message", kText, fill_error<&CallError::message>},
    {"collective_group", kText, fill_collective<put_group>},
    {"collective_ranks", kInts, fill_collective<put_members>},
    {"collective_sequence", kInt, fill_collective<put_sequence>},
    {"collective_peer", kInt, fill_collective<put_peer>},
    {"collective_worker", kBool, fill_collective<put_worker>},
    {"collective_state", kText, fill_collective<put_state>},
    {"collective_end_ns", kInt, fill_collective<put_end>},
    {"event", kText, fill_event},
    {"event_name", kText,
     [](auto& out, auto& row) { row.call.event() ? out.text(row.call.event_name()) : out.null(); }},
    {"event_number", kInt,
     [](auto& out,
        auto& row) { row.call.event() ? out.integer(row.call.event_number()) : out.null(); }},
});

constexpr auto kTensorFields = std::to_array<Field<TensorRow>>({
    {"process", kText, [](auto& out, auto& row) { out.text(row.process); }},
    {"index", kInt, [](auto& out, auto& row) { out.count(row.entry.index); }},
    {"role", kText, [](auto& out, auto& row) { out.text(row.role); }},
    {"position", kInt, [](auto& out, auto& row) { out.count(row.position); }},
    {"argument", kText,
     [](auto& out, auto& row) {
       row.tensor.parameter != nullptr ? out.text(row.tensor.parameter->name) : out.null();
     }},
    {"tensor", kInt, [](auto& out, auto& row) { out.count_if(row.number != kUnnumbered, row.number); }},
    {"dtype", kText,
     [](auto& out, auto& row) { out.text(row.call.header().dtypes[row.type().dtype]); }},
    {"shape", kInts, [](auto& out, auto& row) { fill_sizes(out, row.tensor.type.sizes()); }},
    {"strides", kInts,
     [](auto& out, auto& row) {
       row.has(TensorType::kHasStrides) ? fill_sizes(out, row.tensor.type.strides()) : out.null();
     }},
    {"numel", kInt, fill_elements},
    {"device", kText,
     [](auto& out, auto& row) { out.text(device_name(row.type().device, row.call.header())); }},
    {"layout", kText,
     [](auto& out, auto& row) { out.text(row.call.header().layouts[row.type().layout]); }},
    {"storage", kInt,
     [](auto& out, auto& row) {
       out.count_if(row.has(TensorType::kHasStorage), row.tensor.ref->storage);
     }},
    {"storage_offset", kInt,
     [](auto& out, auto& row) {
       const bool placed = row.has(TensorType::kHasStorage) && row.has(TensorType::kHasStrides);
       const int64_t offset = row.tensor.ref->offset;
       placed && offset != kUnknownSize ? out.integer(offset) : out.null();
     }},
    {"flags", kTexts, fill_flags},
    {"checked", kBool,
     [](auto& out, auto& row) { row.values != nullptr ? out.boolean(row.checked()) : out.null(); }},
    {"hash", kText,
     [](auto& out, auto& row) {
       row.checked() ? out.text(format_hash(row.values->summary.hash)) : out.null();
     }},
    {"nan", kInt, fill_tally<&Summary::nans>},
    {"posinf", kInt, fill_tally<&Summary::positive_infs>},
    {"neginf", kInt, fill_tally<&Summary::negative_infs>},
    {"min", kReal, fill_figure<minimum>},
    {"max", kReal, fill_figure<maximum>},
    {"mean", kReal, fill_figure<mean>},
    {"norm", kReal, fill_figure<norm>},
    {"maybe_uninitialised", kBool,
     [](auto& out, auto& row) {
       row.checked() ? out.boolean(row.values->has(TensorValues::kUninitialised)) : out.null();
     }},
    {"call_id", kInt, [](auto& out, auto& row) { out.count(row.call.id); }},
    {"name", kText,
     [](auto& out, auto& row) { row.name != nullptr ? out.text(row.name->name) : out.null(); }},
    {"view_of", kText,
     [](auto& out, auto& row) { row.holder ? out.text(row.holder->name) : out.null(); }},
    {"kind", kText,
     [](auto& out, auto& row) {
       const TensorName* name = row.name_or_holder();
       name != nullptr ? out.text(kind_name(name->kind)) : out.null();
     }},
    {"model", kInt,
     [](auto& out, auto& row) {
       const TensorName* name = row.name_or_holder();
       name != nullptr ? out.count(name->model) : out.null();
     }},
    {"shard", kBool,
     [](auto& out, auto& row) {
       const TensorName* name = row.name_or_holder();
       out.boolean(name != nullptr && name->shard);
     }},
    {"requires_grad", kBool,
     [](auto& out, auto& row) {
       fill_recorded(out, row, kRecordedGradients, row.has(TensorType::kRequiresGrad));
     }},
    {"saved", kBool,
     [](auto& out, auto& row) {
       fill_flag(out, row.call.saves(row.position, row.role == "output"));
     }},
});

void add_tensors(Table<TensorRow>& table, const CallRow& row, NamedMemory& names) {
  const auto add = [&](std::string_view role, size_t at, const CallTensor& tensor,
                       const TensorValues* values) {
    const bool result = role == "output";
    const TensorName* name = result ? row.call.output_name(at) : row.call.input_name(at);
    table.add({row, role, at, (result ? row.entry.outputs : row.entry.inputs)[at], tensor, values,
               name,
               name == nullptr ? names.holder_of(row.call, tensor.type, *tensor.ref) : nullptr});
  };
  const CallSummaries summaries(row.call);
  const std::vector<CallTensor> inputs = input_tensors(row.call);
  for (size_t at = 0; at < inputs.size(); ++at) {
    add("input", at, inputs[at], summaries.of_input(at));
  }
  for (size_t at = 0; at < inputs.size(); ++at) {
    const TensorValues* written = summaries.of_written(at);
    if (written == nullptr && !inputs[at].written) continue;
    add("written", at, inputs[at], written);
  }
  const std::vector<CallTensor> outputs = output_tensors(row.call);
  for (size_t at = 0; at < outputs.size(); ++at) {
    add("output", at, outputs[at], summaries.of_output(at));
  }
}

}  // namespace

uint64_t export_tables(Listing& listing, const BatchSink& calls, const BatchSink& tensors,
                       const BatchSink& lifetimes, Progress& progress) {
  Table<ListedRow> call_table(kCallFields, calls);
  Table<TensorRow> tensor_table(kTensorFields, tensors);
  // A call's id depends on which markers are read, so all tables of a trace read the same ones.
  std::optional<LifetimeTable> lifetime_table;
  if (lifetimes) {
    require_memory(listing.reader());
    lifetime_table.emplace(lifetimes);
  }
  if (listing.reader().any_recorded(kRecordedMemory)) {
    listing.watch_memory([&](const Call& call) {
      if (lifetime_table) lifetime_table->see(call);
    });
  }
  SignatureCache<std::string> processes;
  listing.measure_costs();
  NamedMemory& names = listing.follow_names();
  const auto epoch_ns = static_cast<uint64_t>(listing.reader().start_unix_ns());
  uint64_t count = 0;
  listing.visit(progress, [&](const Entry& entry) {
    const Call& call = *entry.call;
    const CallRow row{entry, call, processes.get(*call.arguments, [&] {
                        return process_label(call.header().process);
                      })};
    if (calls) call_table.add({row, listing.level(), epoch_ns});
    if (tensors) add_tensors(tensor_table, row, names);
    count += call.is_event() ? 0 : 1;
    return true;
  });
  call_table.flush();
  tensor_table.flush();
  if (lifetime_table) {
    listing.read_rest(progress);
    lifetime_table->finish();
  }
  listing.watch_memory({});
  return count;
}

}  // namespace torchtap::output
