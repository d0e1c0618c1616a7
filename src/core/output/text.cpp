#include "core/output/text.h"

#include <algorithm>
#include <span>
#include <string_view>

#include "base/escape.h"
#include "base/text/numbers.h"
#include "base/text/strings.h"
#include "core/reader/tensor_text.h"
#include "format/file_names.h"
#include "format/value_reader.h"

namespace torchtap::output {
namespace {

class Line {
 public:
  Line(std::string& out, const Entry& entry, const TextStyle& style)
      : out_(out), entry_(entry), call_(*entry.call), style_(style) {}

  void write() {
    if (style_.indent) out_.append(size_t{2} * call_.depth, ' ');
    if (call_.finished() && call_.results->value_count > 0) write_results();
    paint(call_.inner() ? kDim : kBold, [&] { append_escaped(out_, call_.op().dotted_name); });
    write_arguments();
    if (call_.interrupted()) {
      paint(kDim, [&] { out_ += "  # interrupted"; });
    } else if (!call_.finished() || call_.raised()) {
      paint(kRed, [&] { out_ += call_.finished() ? "  # raised" : "  # unfinished"; });
    }
    out_ += '\n';
  }

  // Tensors are written without their numbers, which differ between traces.
  void write_alone(Words value) {
    ValueReader reader(value);
    anonymous_ = true;
    write_value(reader);
  }

 private:
  template <typename Write>
  void paint(std::string_view colour, const Write& write) {
    if (style_.colour) out_ += colour;
    write();
    if (style_.colour) out_ += kReset;
  }

  void write_results() {
    numbers_ = entry_.outputs;
    with_types_ = true;
    ValueReader reader(call_.results->values);
    const size_t count = call_.results->value_count;
    if (count == 1) {
      write_value(reader);
    } else {
      write_items(reader, count, Tag::kTuple);
    }
    out_ += " = ";
  }

  void write_arguments() {
    numbers_ = entry_.inputs;
    with_types_ = false;
    std::string_view separator;
    out_ += '(';
    for (const auto& [keyword, value] : shown_arguments(*call_.arguments)) {
      out_ += separator;
      separator = ", ";
      if (keyword.empty()) {
        ValueReader reader(value);
        write_value(reader);
      } else {
        write_keyword(keyword, value);
      }
    }
    out_ += ')';
  }

  // A device is written as by Python's f"{keyword}={value}". A string keeps its quotes, since it
  // can hold a comma or a parenthesis.
  void write_keyword(std::string_view keyword, Words words) {
    append_escaped(out_, keyword);
    out_ += '=';
    const Value value = ValueReader(words).value();
    if (value.tag == Tag::kDevice) {
      append_escaped(out_, device_name(DeviceCode::unpack(value.operand), call_.header()));
    } else {
      ValueReader reader(words);
      write_value(reader);
    }
  }

  void write_items(ValueReader& reader, uint64_t count, Tag tag) {
    out_ += tag == Tag::kList ? '[' : '(';
    for (uint64_t item = 0; item < count; ++item) {
      if (item > 0) out_ += ", ";
      write_value(reader);
    }
    out_ += tag == Tag::kList ? "]" : count == 1 ? ",)" : ")";
  }

  void write_tensor(const Value& tensor) {
    if (anonymous_) {
      out_ += "Tensor";
      return;
    }
    paint(kCyan, [&] {
      out_ += '$';
      numbers_.front() == kUnnumbered ? out_.push_back('?')
                                      : append_integer(out_, numbers_.front());
    });
    numbers_ = numbers_.subspan(1);
    if (!with_types_) return;
    out_ += ": ";
    paint(kGreen, [&] { append_tensor_type(out_, tensor, call_.header()); });
  }

  void write_enum(const Names& names, uint64_t code) {
    out_ += "torch.";
    append_escaped(out_, names[code]);
  }

  void write_device(DeviceCode device) {
    out_.append("device(type=").append(in_quotes(call_.header().device_types[device.type]));
    if (device.index >= 0) out_.append(", index=").append(std::to_string(device.index));
    out_ += ')';
  }

  void write_value(ValueReader& reader) {
    const Value value = reader.value();
    switch (value.tag) {
      case Tag::kNone:
      case Tag::kUndefined:
        out_ += "None";
        return;
      case Tag::kBool:
        out_ += value.operand != 0 ? "True" : "False";
        return;
      case Tag::kInt:
        return append_integer(out_, value.integer());
      case Tag::kUnsigned:
        return append_integer(out_, value.body[0]);
      case Tag::kFloat:
        return append_float(out_, value.real());
      case Tag::kComplex:
        return append_complex(out_, value.real(), value.imaginary());
      case Tag::kString:
        out_ += in_quotes(value.text());
        return;
      case Tag::kOpaque:
        out_ += '<';
        append_escaped(out_, value.text());
        out_ += '>';
        return;
      case Tag::kList:
      case Tag::kTuple:
        return write_items(reader, value.operand, value.tag);
      case Tag::kDtype:
        return write_enum(call_.header().dtypes, value.operand);
      case Tag::kLayout:
        return write_enum(call_.header().layouts, value.operand);
      case Tag::kMemoryFormat:
        return write_enum(call_.header().memory_formats, value.operand);
      case Tag::kDevice:
        return write_device(DeviceCode::unpack(value.operand));
      case Tag::kTensor:
        return write_tensor(value);
    }
  }

  std::string& out_;
  const Entry& entry_;
  const Call& call_;
  const TextStyle& style_;
  std::span<const uint64_t> numbers_;  // Of the tensors still to come.
  bool with_types_ = false;
  bool anonymous_ = false;
};

}  // namespace

std::vector<ShownArgument> shown_arguments(const Arguments& arguments) {
  std::vector<ShownArgument> positional;
  std::vector<ShownArgument> keywords;
  positional.reserve(arguments.value_count);
  size_t needed = 0;
  ValueReader reader(arguments.values);
  for (const Parameter& parameter : arguments.op->parameters) {
    size_t tensors = 0;
    const Words value = reader.skip(tensors);
    const bool is_default = std::ranges::equal(value, parameter.default_value);
    if ((parameter.flags & kParameterKeywordOnly) == 0 && keywords.empty()) {
      positional.push_back({{}, value});
      if (!is_default) needed = positional.size();
    } else if (!is_default) {
      keywords.push_back({parameter.name, value});
    }
  }
  positional.resize(needed);
  positional.insert(positional.end(), keywords.begin(), keywords.end());
  return positional;
}

void append_text(std::string& out, const Entry& entry, const TextStyle& style) {
  Line(out, entry, style).write();
}

std::string text_of(const Entry& entry) {
  std::string text;
  append_text(text, entry, {});
  text.pop_back();
  return text;
}

std::string clipped(std::string text, size_t max_bytes) {
  if (text.size() <= max_bytes) return text;
  while (max_bytes > 0 && (text[max_bytes] & 0xc0) == 0x80) --max_bytes;
  text.resize(max_bytes);
  return text + "...";
}

std::string shown_name(std::string_view name) {
  constexpr size_t kMaxNameBytes = 200;
  return clipped(printable(name), kMaxNameBytes);
}

std::string process_label(const ProcessInfo& process) {
  return process_prefix("", process).substr(1);
}

std::string value_text(const Call& call, Words value) {
  std::string out;
  Entry entry;
  entry.call = &call;
  Line(out, entry, {}).write_alone(value);
  return out;
}

}  // namespace torchtap::output
