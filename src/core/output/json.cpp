#include "core/output/json.h"

#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/model/kernels.h"
#include "core/output/source_text.h"
#include "core/output/text.h"
#include "core/reader/tensor_text.h"
#include "format/value_reader.h"

namespace torchtap::output {
namespace {

class CallObject {
 public:
  CallObject(JsonWriter& json, const Entry& entry)
      : json_(json), entry_(entry), call_(*entry.call), names_(call_.header()) {}

  void write(bool abridged) {
    json_.open('{');
    json_.key("index").integer(entry_.index);
    json_.key("op").string(call_.op().name);
    json_.key("overload").string(call_.op().overload);
    write_origin();
    write_context();
    write_nesting();
    json_.key("start_ns").integer(call_.start_ns);
    json_.key("duration_ns").integer(call_.duration_ns);
    json_.key("raised").boolean(call_.failed());
    json_.key("finished").boolean(call_.finished());
    abridged ? write_no_values() : write_values();
    json_.key("host").string_if(names_.process.host.known());
    write_facts();
    json_.close('}');
  }

 private:
  void write_flag(std::string_view name, std::optional<bool> flag) {
    json_.key(name);
    flag ? json_.boolean(*flag) : json_.null();
  }

  // `flag`, or null if the trace was written without this kRecorded option.
  void write_flag(std::string_view name, uint64_t option, bool flag) {
    write_flag(name, names_.has(option) ? std::optional(flag) : std::nullopt);
  }

  void write_facts() {
    const StackFrame& user = call_.origin().user;
    json_.key("user_file").string_if(user.file);
    json_.key("user_line").integer_if(user.line != 0, user.line);
    json_.key("user_function").string_if(user.function);
    json_.key("package_file").string_if(package_file(call_.origin()));
    write_flag("setup", kRecordedProgram, call_.setup);
    write_flag("grad_enabled", call_.grad_enabled());
    write_flag("training", call_.training());
    json_.key("interrupted").boolean(call_.interrupted());
    json_.key("error");
    if (call_.failed() && !call_.error->type.empty()) {
      json_.open('{');
      json_.key("type").string(call_.error->type);
      json_.key("message").string(call_.error->message);
      json_.close('}');
    } else {
      json_.null();
    }
    json_.key("collective");
    call_.collective ? write_collective(*call_.collective) : json_.null();
    json_.key("fused");
    is_generated(call_) ? write_fused_ops(json_, fused_ops(call_, std::nullopt)) : json_.null();
  }

  void write_collective(const Collective& collective) {
    json_.open('{');
    json_.key("group").string(collective.group);
    json_.key("ranks").integers(collective.ranks());
    json_.key("sequence").integer(collective.sequence);
    json_.key("peer").integer_if(collective.peer >= 0, collective.peer);
    json_.key("worker").boolean(collective.worker);
    json_.key("state").string(state_name(collective.state));
    json_.key("end_ns").integer_if(collective.has_ended(), collective.end_ns);
    json_.close('}');
  }

  void write_no_values() {
    for (const char* list : {"inputs", "outputs", "args", "results"}) json_.key(list).raw("[]");
    json_.key("capture").null();
    json_.key("kwargs").raw("{}");
    json_.key("text").string(shown_name(call_.op().dotted_name) + "(...)");
  }

  void write_values() {
    const CallSummaries summaries(call_);
    const Words results = call_.finished() ? call_.results->values : Words();
    write_tensors("inputs", call_.arguments->values, call_.inputs, entry_.inputs, summaries, true);
    write_tensors("outputs", results, call_.outputs, entry_.outputs, summaries, false);
    write_capture();
    write_arguments();
    write_results(results);
    json_.key("text").string(text_of(entry_));
  }

  void write_origin() {
    const Origin& origin = call_.origin();
    json_.key("api").string_if(origin.api);
    json_.key("module").string_if(origin.module);
    json_.key("module_class").string_if(origin.module_class);
    json_.key("root_class").string_if(origin.root_class);
    write_frame(origin);
    json_.key("phase").string(phase_name(call_.phase()));
    json_.key("step").integer(call_.context.step);
    json_.key("thread").integer(call_.thread.number);
    json_.key("tid").integer(call_.thread.tid);
    json_.key("pid").integer(names_.process.pid);
    json_.key("rank").integer_if(names_.process.rank >= 0, names_.process.rank);
  }

  void write_frame(const StackFrame& frame) {
    json_.key("file").string_if(frame.file);
    json_.key("line").integer_if(frame.line != 0, frame.line);
    json_.key("function").string_if(frame.function);
  }

  void write_context() {
    const CallContext& context = call_.context;
    json_.key("scopes").strings(call_.scopes());
    json_.key("node").string_if(context.node_name);
    json_.key("forward");
    if (context.forward_op) {
      json_.open('{');
      json_.key("op").string(*context.forward_op);
      json_.key("id").integer_if(entry_.forward_id);
      json_.key("index").integer_if(entry_.forward_index);
      json_.close('}');
    } else {
      json_.null();
    }
    json_.key("recomputed").boolean(call_.recomputed());
    json_.key("compiled").boolean(call_.compiled());
    json_.key("compiling").boolean(call_.compiling());
    json_.key("stack");
    if ((names_.recorded & kRecordedStacks) == 0) return json_.null();
    json_.objects(call_.origin().stack, [&](const StackFrame& frame) { write_frame(frame); });
  }

  void write_summary(const TensorValues* values) {
    if (values == nullptr) return json_.null();
    json_.open('{');
    json_.key("checked").boolean(values->checked());
    if (values->checked()) {
      const Summary& summary = values->summary;
      json_.key("hash").string(format_hash(summary.hash));
      json_.key("count").integer(values->count);
      json_.key("nan").integer(summary.nans);
      json_.key("posinf").integer(summary.positive_infs);
      json_.key("neginf").integer(summary.negative_infs);
      using Figure = std::pair<std::string_view, double>;
      for (const auto& [name, figure] :
           {Figure{"min", summary.min}, Figure{"max", summary.max}, Figure{"mean", values->mean()},
            Figure{"norm", values->norm()}}) {
        json_.key(name);
        values->finite() != 0 ? json_.real(figure) : json_.null();
      }
      json_.key("maybe_uninitialised").boolean(values->has(TensorValues::kUninitialised));
    }
    json_.close('}');
  }

  void write_capture() {
    json_.key("capture");
    if (!call_.capture) return json_.null();
    const auto write_extent = [this](const Capture::Extent& extent) {
      json_.integers(std::array{extent.offset, extent.bytes});
    };
    json_.open('{');
    json_.key("file").string(process_label(names_.process) + "." +
                             std::to_string(call_.capture->file) + kCaptureSuffix.data());
    json_.key("random_state");
    write_extent(call_.capture->random_state);
    json_.key("inputs").array(call_.capture->inputs, [&](const auto& input) {
      input ? write_extent(*input) : json_.null();
    });
    json_.close('}');
  }

  void write_nesting() {
    json_.key("id").integer(call_.id);
    json_.key("parent").integer_if(call_.parent);
    json_.key("depth").integer(call_.depth);
    json_.key("levels").open('[');
    if (call_.at(Level::kCall)) json_.string("call");
    if (call_.at(Level::kOp)) json_.string("op");
    if (call_.at(Level::kAll)) json_.string("all");
    json_.close(']');
    json_.key("inner").boolean(call_.inner());
  }

  void write_tensors(std::string_view name, Words values, std::span<const TensorRef> tensors,
                     std::span<const uint64_t> numbers, const CallSummaries& summaries,
                     bool inputs) {
    json_.key(name).open('[');
    size_t index = 0;
    for_each_tensor(values, [&](const Value& value) {
      json_.open('{');
      write_tensor(value, tensors[index], numbers[index]);
      json_.key("summary");
      write_summary(inputs ? summaries.of_input(index) : summaries.of_output(index));
      json_.key("written");
      write_summary(inputs ? summaries.of_written(index) : nullptr);
      const TensorName* named = inputs ? call_.input_name(index) : call_.output_name(index);
      json_.key("name");
      named != nullptr ? json_.string(named->name) : json_.null();
      json_.key("kind");
      named != nullptr ? json_.string(kind_name(named->kind)) : json_.null();
      json_.key("model");
      named != nullptr ? json_.integer(named->model) : json_.null();
      json_.key("shard").boolean(named != nullptr && named->shard);
      write_flag("requires_grad", kRecordedGradients,
                 (value.tensor().flags & TensorType::kRequiresGrad) != 0);
      const std::optional<bool> saved = call_.saves(index, !inputs);
      json_.key("saved");
      saved ? json_.boolean(*saved) : json_.null();
      json_.close('}');
      ++index;
    });
    json_.close(']');
  }

  void write_tensor(const Value& value, const TensorRef& tensor, uint64_t number) {
    const TensorType type = value.tensor();
    const bool has_strides = (type.flags & TensorType::kHasStrides) != 0;
    const bool has_storage = (type.flags & TensorType::kHasStorage) != 0;
    json_.key("id").integer_if(number != kUnnumbered, number);
    json_.key("dtype").string(names_.dtypes[type.dtype]);
    json_.key("shape");
    write_sizes(value.sizes());
    json_.key("strides");
    has_strides ? write_sizes(value.strides()) : json_.null();
    json_.key("device").string(device_name(type.device, names_));
    json_.key("layout").string(names_.layouts[type.layout]);
    json_.key("storage").integer_if(has_storage, tensor.storage);
    json_.key("offset").integer_if(has_storage && has_strides && tensor.offset != kUnknownSize,
                                   tensor.offset);
    json_.key("flags").open('[');
    for (const auto& [flag, name] : kTensorFlagNames) {
      if ((type.flags & flag) != 0) json_.string(name);
    }
    json_.close(']');
  }

  void write_sizes(Words sizes) {
    json_.array(sizes, [this](int64_t size) { json_.integer_if(size != kUnknownSize, size); });
  }

  void write_arguments() {
    numbers_ = entry_.inputs;
    const auto arguments = shown_arguments(*call_.arguments);
    for (const bool keywords : {false, true}) {
      json_.key(keywords ? "kwargs" : "args").open(keywords ? '{' : '[');
      for (const auto& [keyword, value] : arguments) {
        if (keyword.empty() == keywords) continue;
        if (keywords) json_.key(keyword);
        ValueReader reader(value);
        write_value(reader);
      }
      json_.close(keywords ? '}' : ']');
    }
  }

  void write_results(Words results) {
    numbers_ = entry_.outputs;
    json_.key("results").open('[');
    for (ValueReader reader(results); !reader.done();) write_value(reader);
    json_.close(']');
  }

  void write_value(ValueReader& reader) {
    const Value value = reader.value();
    switch (value.tag) {
      case Tag::kNone:
      case Tag::kUndefined:
        return json_.null();
      case Tag::kBool:
        return json_.boolean(value.operand != 0);
      case Tag::kInt:
        return json_.integer(value.integer());
      case Tag::kUnsigned:
        return json_.integer(value.body[0]);
      case Tag::kFloat:
        return json_.real(value.real());
      case Tag::kComplex:
        json_.open('{');
        json_.key("complex").open('[');
        json_.real(value.real());
        json_.real(value.imaginary());
        json_.close(']');
        return json_.close('}');
      case Tag::kString:
        return json_.string(value.text());
      case Tag::kOpaque:
        return json_.tagged("opaque", value.text());
      case Tag::kList:
      case Tag::kTuple:
        json_.open('[');
        for (uint64_t item = 0; item < value.operand; ++item) write_value(reader);
        return json_.close(']');
      case Tag::kDtype:
        return json_.tagged("dtype", names_.dtypes[value.operand]);
      case Tag::kLayout:
        return json_.tagged("layout", names_.layouts[value.operand]);
      case Tag::kMemoryFormat:
        return json_.tagged("memory_format", names_.memory_formats[value.operand]);
      case Tag::kDevice:
        return json_.tagged("device", device_name(DeviceCode::unpack(value.operand), names_));
      case Tag::kTensor:
        json_.open('{');
        json_.key("tensor").integer_if(numbers_.front() != kUnnumbered, numbers_.front());
        numbers_ = numbers_.subspan(1);
        return json_.close('}');
    }
  }

  JsonWriter& json_;
  const Entry& entry_;
  const Call& call_;
  const SegmentHeader& names_;
  std::span<const uint64_t> numbers_;  // Of the tensors still to come.
};

}  // namespace

void write_fused_ops(JsonWriter& json, std::span<const FusedOp* const> ops) {
  json.objects(ops, [&](const FusedOp* op) {
    json.key("op").string(op->op);
    json.key("file").string_if(op->source.file);
    json.key("line").integer_if(op->source.line != 0, op->source.line);
    json.key("module").string_if(op->module);
    json.key("user_file").string_if(op->user.file);
    json.key("user_line").integer_if(op->user.line != 0, op->user.line);
  });
}

void write_call(JsonWriter& json, const Entry& entry, bool abridged) {
  CallObject(json, entry).write(abridged);
}

void append_json(std::string& out, const Entry& entry) {
  JsonWriter json(out);
  write_call(json, entry);
  out += '\n';
}

}  // namespace torchtap::output
