#include "core/reader/segment.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "format/value_reader.h"

namespace torchtap::reader {
namespace {

constexpr uint64_t kMaxNames = 256;

Names read_names(ValueReader& reader) {
  const Value list = reader.value();
  if (list.tag != Tag::kList || list.operand > kMaxNames) throw Damage("bad list of names");
  Names names;
  for (uint64_t index = 0; index < list.operand; ++index) names.push_back(reader.text());
  return names;
}

// A dtype's name holds its number of bits. Elements of fewer than eight bits take a byte.
uint8_t bytes_of_dtype(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_of("0123456789"), name.size()));
  uint8_t bits = 0;
  std::from_chars(name.begin(), name.end(), bits);
  return std::max<uint8_t>(bits / 8, 1);
}

uint64_t next_serial() {
  static std::atomic<uint64_t> last_serial;
  return ++last_serial;
}

void read_signature(ValueReader& reader, Signature& signature) {
  signature.serial = next_serial();
  signature.values = reader.rest();
  for (; !reader.done(); ++signature.value_count) reader.skip(signature.tensor_count);
}

void check_event(const Arguments& arguments) {
  ValueReader reader(arguments.values);
  reader.text();
  if (reader.value().tag != Tag::kInt) throw Damage("an event has no number");
}

}  // namespace

SegmentHeader SegmentHeader::parse(Words words) {
  ValueReader reader(words);
  SegmentHeader header;
  header.process.token = reader.word();
  header.process.pid = static_cast<int64_t>(reader.word());
  header.process.rank = static_cast<int64_t>(reader.word());
  header.process.start_unix_ns = static_cast<int64_t>(reader.word());
  header.stream = reader.word();
  header.sequence = reader.word();
  header.open_calls = reader.word();
  header.time_ns = reader.word();
  header.recorded = reader.word();
  header.torch_version = reader.text();
  header.dtypes = read_names(reader);
  for (size_t code = 0; code < header.dtype_bytes.size(); ++code) {
    header.dtype_bytes[code] = bytes_of_dtype(header.dtypes[code]);
  }
  header.layouts = read_names(reader);
  header.memory_formats = read_names(reader);
  header.device_types = read_names(reader);
  if (!reader.done()) header.process.host = HostName(reader.text());
  if (!reader.done()) header.windows = reader.text();
  if (header.open_calls > kMaxCallDepth) throw Damage("calls nest too deeply");
  return header;
}

void Segment::throw_undefined() { throw Damage("a call refers to a definition that is missing"); }

Words Segment::keep(std::vector<Word> note) {
  word_count_ += note.size();
  if (word_count_ > kMaxSegmentWords || notes_.size() == kMaxSegmentDefinitions) {
    throw Damage("it defines more than a segment may");
  }
  return notes_.emplace_back(std::move(note));
}

void Segment::define_operator(std::vector<Word> note) {
  ValueReader reader(keep(std::move(note)));
  const uint64_t number = reader.word();
  Operator op;
  op.name = reader.text();
  op.overload = reader.text();
  if (op.overload.empty()) op.overload = "default";
  op.dotted_name = dotted(op.name).append(".").append(op.overload);

  for (uint64_t count = reader.word(); count > 0; --count) {
    Parameter& parameter = op.parameters.emplace_back();
    parameter.name = reader.text();
    parameter.flags = reader.word();
    if ((parameter.flags & kParameterHasDefault) != 0) {
      size_t tensors = 0;
      parameter.default_value = reader.skip(tensors);
      if (tensors != 0) throw Damage("a default value is a tensor");
    }
  }
  if (!reader.done()) op.flags = reader.word();
  if (const auto* event = std::ranges::find(kEventNames, op.name);
      op.has(kOperatorEvent) && event != kEventNames.end()) {
    op.event = static_cast<EventKind>(event - kEventNames.begin());
  }
  if (!operators_.emplace(number, std::move(op)).second) {
    throw Damage("an operator is defined twice");
  }
}

void Segment::define_arguments(std::vector<Word> note) {
  ValueReader reader(keep(std::move(note)));
  const auto op = operators_.find(reader.word());
  if (op == operators_.end()) throw Damage("a signature uses an operator that is not defined");
  const Word role = reader.word();
  if (role > static_cast<Word>(Role::kMarker)) throw Damage("a call has an unknown role");

  Arguments arguments;
  arguments.op = &op->second;
  arguments.role = static_cast<Role>(role);
  read_signature(reader, arguments);
  if (arguments.value_count != arguments.op->parameters.size()) {
    throw Damage("a signature does not fit its operator");
  }
  if (arguments.op->event) check_event(arguments);
  arguments_.push_back(arguments);
}

void Segment::define_results(std::vector<Word> note) {
  ValueReader reader(keep(std::move(note)));
  Results results;
  results.flags = reader.word();
  read_signature(reader, results);
  results_.push_back(results);
}

void Segment::define_text(std::vector<Word> note) {
  const std::string_view text = ValueReader(keep(std::move(note))).text();
  if (text.size() > kMaxTextBytes) throw Damage("a name is longer than the format allows");
  texts_.push_back(text);
}

void Segment::define_origin(std::vector<Word> note) {
  ValueReader reader(keep(std::move(note)));
  const auto read_frame = [&](StackFrame& frame) {
    frame.file = text(reader.word());
    frame.line = static_cast<uint32_t>(reader.word());
    frame.function = text(reader.word());
  };
  Origin origin;
  for (auto* name : {&origin.api, &origin.module, &origin.module_class, &origin.root_class}) {
    *name = text(reader.word());
  }
  read_frame(origin);
  const uint64_t frames = reader.word();
  if (frames > kMaxStackFrames) throw Damage("a stack is deeper than the format allows");
  for (uint64_t frame = 0; frame < frames; ++frame) read_frame(origin.stack.emplace_back());
  if (!reader.done()) {
    read_frame(origin.user);
    origin.package_start = std::min<size_t>(reader.word(), origin.file.value_or("").size());
  }
  if (!reader.done()) origin.fusion = read_fusion(reader);
  origin.serial = next_serial();
  origins_.push_back(std::move(origin));
}

Fusion Segment::read_fusion(ValueReader& reader) const {
  Fusion fusion;
  const uint64_t ops = reader.word();
  if (ops > kMaxFusedOps) throw Damage("a kernel has more operators than the format allows");
  while (fusion.ops.size() < ops) {
    FusedOp& op = fusion.ops.emplace_back();
    op.op = text(reader.word()).value_or("");
    op.module = text(reader.word());
    op.module_class = text(reader.word());
    for (StackFrame* frame : {&op.source, &op.user}) {
      frame->file = text(reader.word());
      frame->line = static_cast<uint32_t>(reader.word());
    }
    op.flags = reader.word();
    fusion.key =
        hash_words(std::array<Word, 4>{hash_text(op.op), hash_text(op.module.value_or("")),
                                       hash_text(op.source.file.value_or("")), op.source.line},
                   fusion.key);
  }
  for (uint64_t writes = reader.word(); writes > 0; --writes) {
    FusedWrite& write = fusion.writes.emplace_back();
    write.parameter = static_cast<uint32_t>(reader.word());
    for (auto* numbers : {&write.reads, &write.ops}) {
      for (uint64_t count = reader.word(); count > 0; --count) {
        numbers->push_back(static_cast<uint32_t>(reader.word()));
      }
    }
    if (std::ranges::any_of(write.ops, [ops](uint32_t op) { return op >= ops; })) {
      throw Damage("a kernel's result comes from an operator that it lacks");
    }
  }
  return fusion;
}

void Segment::define_name(Words note) {
  name_bytes_ += note.size_bytes();
  if (name_bytes_ > kMaxSegmentNameBytes) throw Damage("it defines more than a segment may");
  names_.push_back(TensorName::parse(note));
}

void Segment::define_scopes(std::vector<Word> note) {
  if (note.size() > kMaxScopes) throw Damage("scopes nest too deeply");
  Scopes scopes;
  for (const Word number : keep(std::move(note))) scopes.push_back(text(number).value_or(""));
  scopes_.push_back(std::move(scopes));
}

}  // namespace torchtap::reader
