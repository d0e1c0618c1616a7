#include "render/json.h"

#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "analysis/tensor_text.h"
#include "render/arguments.h"
#include "render/numbers.h"
#include "render/text.h"
#include "trace/escape.h"
#include "trace/value_reader.h"

namespace torchtap {
namespace {

// Places the commas and colons.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  void open(char bracket) {
    next() += bracket;
    needs_comma_ = false;
  }
  void close(char bracket) {
    out_ += bracket;
    needs_comma_ = true;
  }
  JsonWriter& key(std::string_view name) {
    string(name);
    out_ += ": ";
    needs_comma_ = false;
    return *this;
  }

  void null() { next() += "null"; }
  void boolean(bool value) { next() += value ? "true" : "false"; }
  void string(std::string_view text) { append_json_string(next(), text); }
  void integer(std::integral auto value) { append_integer(next(), value); }
  void integer_if(bool present, std::integral auto value) { present ? integer(value) : null(); }

  // {"kind": "text"}, for what JSON has no word for.
  void tagged(std::string_view kind, std::string_view text) {
    open('{');
    key(kind).string(text);
    close('}');
  }

  void real(double value) {
    if (std::isfinite(value)) return append_float(next(), value);
    tagged("float", std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
  }

 private:
  std::string& next() {
    if (std::exchange(needs_comma_, true)) out_ += ", ";
    return out_;
  }

  std::string& out_;
  bool needs_comma_ = false;
};

class CallObject {
 public:
  CallObject(std::string& out, const Entry& entry)
      : json_(out), entry_(entry), call_(*entry.call), names_(call_.header()) {}

  void write() {
    json_.open('{');
    json_.key("index").integer(entry_.index);
    json_.key("op").string(call_.op().name);
    json_.key("overload").string(call_.op().overload);
    write_origin();
    write_nesting();
    json_.key("start_ns").integer(call_.start_ns);
    json_.key("duration_ns").integer(call_.duration_ns);
    json_.key("raised").boolean(call_.raised());
    json_.key("finished").boolean(call_.finished());

    const Words results = call_.finished() ? call_.results->values : Words();
    write_tensors("inputs", call_.arguments->values, call_.inputs, entry_.inputs);
    write_tensors("outputs", results, call_.outputs, entry_.outputs);
    write_arguments();
    write_results(results);

    std::string text;
    append_text(text, entry_, {});
    text.pop_back();
    json_.key("text").string(text);
    json_.close('}');
  }

 private:
  void write_origin() {
    for (const std::string_view name : {"api", "module", "file", "line", "phase", "step"}) {
      json_.key(name).null();
    }
    json_.key("thread").integer(call_.thread.number);
    json_.key("tid").integer(call_.thread.tid);
    json_.key("pid").integer(names_.process.pid);
    json_.key("rank").integer_if(names_.process.rank >= 0, names_.process.rank);
  }

  void write_nesting() {
    json_.key("id").integer(call_.id);
    json_.key("parent").integer_if(call_.parent.has_value(), call_.parent.value_or(0));
    json_.key("depth").integer(call_.depth);
    json_.key("levels").open('[');
    if (call_.at(Level::kCall)) json_.string("call");
    if (call_.at(Level::kOp)) json_.string("op");
    json_.string("all");
    json_.close(']');
    json_.key("inner").boolean(call_.inner());
  }

  void write_tensors(std::string_view name, Words values, std::span<const TensorRef> tensors,
                     std::span<const uint64_t> numbers) {
    json_.key(name).open('[');
    size_t index = 0;
    for_each_tensor(values, [&](const Value& value) {
      write_tensor(value, tensors[index], numbers[index]);
      ++index;
    });
    json_.close(']');
  }

  void write_tensor(const Value& value, const TensorRef& tensor, uint64_t number) {
    using Flag = std::pair<TensorType::Flag, std::string_view>;
    constexpr std::array kFlags{
        Flag{TensorType::kConjugate, "conj"},    Flag{TensorType::kNegative, "neg"},
        Flag{TensorType::kSubclass, "subclass"}, Flag{TensorType::kNested, "nested"},
        Flag{TensorType::kWrapped, "wrapped"},   Flag{TensorType::kZero, "zero"}};
    const TensorType type = value.tensor();
    const bool has_strides = (type.flags & TensorType::kHasStrides) != 0;
    const bool has_storage = (type.flags & TensorType::kHasStorage) != 0;
    json_.open('{');
    json_.key("id").integer(number);
    json_.key("dtype").string(names_.dtypes[type.dtype]);
    json_.key("shape");
    write_sizes(value.sizes());
    json_.key("strides");
    has_strides ? write_sizes(value.strides()) : json_.null();
    json_.key("device").string(device_name(type.device));
    json_.key("layout").string(names_.layouts[type.layout]);
    json_.key("storage").integer_if(has_storage, tensor.storage);
    json_.key("offset").integer_if(has_storage && has_strides && tensor.offset != kUnknownSize,
                                   tensor.offset);
    json_.key("flags").open('[');
    for (const auto& [flag, name] : kFlags) {
      if ((type.flags & flag) != 0) json_.string(name);
    }
    json_.close(']');
    json_.close('}');
  }

  void write_sizes(Words sizes) {
    json_.open('[');
    for (const Word word : sizes) {
      const auto size = static_cast<int64_t>(word);
      json_.integer_if(size != kUnknownSize, size);
    }
    json_.close(']');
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

  std::string device_name(DeviceCode device) const {
    std::string name(names_.device_types[device.type]);
    if (device.index >= 0) name.append(":").append(std::to_string(device.index));
    return name;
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
        return json_.tagged("device", device_name(DeviceCode::unpack(value.operand)));
      case Tag::kTensor:
        json_.open('{');
        json_.key("tensor").integer(numbers_.front());
        numbers_ = numbers_.subspan(1);
        return json_.close('}');
    }
  }

  JsonWriter json_;
  const Entry& entry_;
  const Call& call_;
  const SegmentHeader& names_;
  std::span<const uint64_t> numbers_;  // Of the tensors still to come.
};

}  // namespace

void append_json(std::string& out, const Entry& entry) {
  CallObject(out, entry).write();
  out += '\n';
}

}  // namespace torchtap
