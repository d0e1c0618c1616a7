#include "support/trace_builder.h"

#include <array>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>
#include <stdexcept>
#include <utility>

#include "base/crc32c.h"
#include "core/output/json.h"
#include "core/output/text.h"
#include "format/directory/creation.h"
#include "format/file_sink.h"
#include "format/values.h"

namespace torchtap::test {
namespace {

void put_vector(WordBuffer& out) {
  TensorType type;
  type.flags = TensorType::kHasStrides | TensorType::kHasStorage;
  type.rank = 1;
  out.append(std::array<Word, 3>{value_head(Tag::kTensor, type.pack()), 4, 1});
}

}  // namespace

Words vocabulary() {
  static const WordBuffer words = [] {
    WordBuffer out;
    put_text(out, "2.13.0");
    for (const char* name : {"float32", "strided", "contiguous_format", "cpu"}) {
      out.push(value_head(Tag::kList, 1));
      put_text(out, name);
    }
    return out;
  }();
  return words.words();
}

TemporaryTrace::TemporaryTrace() : path_(std::filesystem::temp_directory_path() / "ttap-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) throw std::runtime_error("no temporary directory");
  create_trace(path_, false, "force");
}

TemporaryTrace::~TemporaryTrace() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryTrace::segment(uint64_t sequence, uint64_t stream) const {
  return path_ + "/100-00000001." + std::to_string(stream) + "." + std::to_string(sequence) +
         ".seg";
}

Stream::Stream(const TemporaryTrace& trace, size_t segment_bytes, uint64_t stream,
               const ProcessInfo& process, uint64_t max_bytes)
    : writer_(std::make_unique<FileSink>(trace.path(), process, stream, max_bytes),
              {process, stream, vocabulary(), segment_bytes, kRecordedValues}) {
  writer_.set_thread({stream, process.pid + static_cast<int64_t>(stream)});
}

void Stream::begin(std::string_view name, uint64_t tensor, int64_t other, Role role) {
  begin(name, TensorRef{tensor, tensor, 0}, other, role);
}

void Stream::begin(std::string_view name, TensorRef tensor, int64_t other, Role role) {
  const Word number = std::hash<std::string_view>()(name);
  definition_.clear();
  definition_.push(number);
  put_text(definition_, name);
  put_text(definition_, "");
  definition_.push(2);
  put_text(definition_, "self");
  definition_.push(0);
  put_text(definition_, "other");
  definition_.push(kParameterHasDefault);
  put_int(definition_, 0);

  signature_.clear();
  signature_.append(std::array{number, static_cast<Word>(role)});
  put_vector(signature_);
  put_int(signature_, other);
  const std::array tensors{tensor};
  Event event{signature_.words(), tensors, time_ns_};
  const NamedTensor named{0, argument_name};
  if (argument_name != 0) event.names = {&named, 1};
  writer_.begin(definition_.words(), event, context);
}

void Stream::end(uint64_t tensor, uint64_t flags) { end(TensorRef{tensor, tensor, 0}, flags); }

void Stream::end(TensorRef tensor, uint64_t flags) {
  signature_.clear();
  signature_.push(flags);
  put_vector(signature_);
  const std::array tensors{tensor};
  Event event{signature_.words(), tensors, time_ns_};
  const NamedTensor named{0, result_name};
  if (result_name != 0) event.names = {&named, 1};
  writer_.end(event, findings);
}

void Stream::chain(uint64_t first, uint64_t count) {
  for (uint64_t number = first; number < first + count; ++number) {
    begin("aten::add", number + 1, static_cast<int64_t>(number + 1));
    wait(10);
    end(number + 2);
  }
}

std::string chain_line(uint64_t number) {
  const std::string next = std::to_string(number + 1);
  return "$" + next + ": f32[4] = aten.add.default($" + std::to_string(number) + ", " + next + ")";
}

Reading read_trace(const TemporaryTrace& trace, Selection selection) {
  const TextStyle style{.indent = selection.level == Level::kAll};
  Listing listing(trace.path(), std::move(selection));
  Reading reading;
  size_t budget = SIZE_MAX;
  while (const Entry* entry = listing.next(budget)) {
    std::string line;
    append_json(line, *entry);
    line.clear();
    append_text(line, *entry, style);
    line.pop_back();
    reading.lines.push_back(line);
    reading.calls.push_back(*entry->call);
  }
  reading.warnings = listing.reader().warnings();
  return reading;
}

std::string segment_of(std::string_view records) {
  const std::span bytes(reinterpret_cast<const uint8_t*>(records.data()), records.size());
  const Commit commit{static_cast<uint32_t>(records.size()), 1, crc32c(0, bytes)};
  const std::array<uint64_t, 3> words{kFormatVersion, 0, std::bit_cast<uint64_t>(commit)};
  return std::string(kSegmentMagic)
      .append(reinterpret_cast<const char*>(words.data()), sizeof words)
      .append(records);
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void write_file(const std::string& path, std::string_view bytes) {
  // Some file systems flush a file that is replaced by truncation, which is slow.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

}  // namespace torchtap::test
