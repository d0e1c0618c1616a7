#include "trace/reader.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

#include "trace/directory.h"

namespace torchtap {
namespace {

constexpr size_t kHeaderReadBytes = 8192;

}  // namespace

Reader::Reader(const std::string& path) {
  scan(path);
  std::ranges::stable_sort(
      processes_, {}, [](const ProcessSummary& process) { return process.info.start_unix_ns; });
  if (!processes_.empty()) start_unix_ns_ = processes_.front().info.start_unix_ns;
  std::ranges::stable_sort(streams_, {},
                           [this](const StreamFiles& stream) { return begin_ns(stream); });
}

// Groups the segment files by what their headers say, whatever they are called.
void Reader::scan(const std::string& path) {
  using ProcessKey = std::pair<int64_t, uint64_t>;
  std::map<ProcessKey, ProcessSummary> processes;
  std::map<std::pair<ProcessKey, uint64_t>, StreamFiles> streams;
  for (const std::string& file : list_segments(path)) {
    try {
      BlockReader blocks(file, kHeaderReadBytes);
      const auto block = blocks.next();
      if (!block || block->empty()) throw Damage("it holds no record");
      const SegmentHeader header = Decoder::read_header(ByteReader(*block));

      const ProcessKey key{header.process.pid, header.process.token};
      ProcessSummary& process =
          processes.try_emplace(key, ProcessSummary{header.process, header.torch_version})
              .first->second;
      StreamFiles& stream = streams[{key, header.stream}];
      if (stream.files.empty()) {
        ++process.streams;
        stream.process = header.process;
        stream.time_ns = header.time_ns;
      }
      stream.time_ns = std::min(stream.time_ns, header.time_ns);
      stream.files.push_back({header.sequence, file});
    } catch (const Damage& damage) {
      warnings_.add_damage(file, 0, damage);
    }
  }
  for (auto& [key, process] : processes) processes_.push_back(std::move(process));
  for (auto& [key, stream] : streams) {
    std::ranges::stable_sort(stream.files, {}, &StreamFiles::File::sequence);
    streams_.push_back(std::move(stream));
  }
}

uint64_t Reader::begin_ns(const StreamFiles& stream) const {
  return stream.time_ns + (static_cast<uint64_t>(stream.process.start_unix_ns) -
                           static_cast<uint64_t>(start_unix_ns_));
}

const Call* Reader::next() {
  if (current_.reader && advance(current_)) {
    if (waiting_.empty() && next_stream_ == streams_.size()) return current_.call;
    wait(std::move(current_));
  }
  current_ = {};

  while (next_stream_ < streams_.size() &&
         (waiting_.empty() || begin_ns(streams_[next_stream_]) <= waiting_.front().end_ns)) {
    const StreamFiles& stream = streams_[next_stream_++];
    Cursor cursor{
        std::make_unique<StreamReader>(stream, Decoder(next_id_, start_unix_ns_), warnings_),
        &stream};
    if (advance(cursor)) wait(std::move(cursor));
  }
  if (waiting_.empty()) return nullptr;

  std::ranges::pop_heap(waiting_, std::greater(), &Cursor::end_ns);
  current_ = std::move(waiting_.back());
  waiting_.pop_back();
  return current_.call;
}

void Reader::wait(Cursor cursor) {
  waiting_.push_back(std::move(cursor));
  std::ranges::push_heap(waiting_, std::greater(), &Cursor::end_ns);
}

bool Reader::advance(Cursor& cursor) {
  cursor.call = cursor.reader->next();
  if (cursor.call != nullptr) {
    cursor.end_ns = cursor.call->start_ns + cursor.call->duration_ns;
    return true;
  }
  if (const auto& note = cursor.reader->closed()) {
    const ProcessInfo& info = cursor.stream->process;
    const auto process = std::ranges::find(
        processes_, std::pair(info.pid, info.token),
        [](const ProcessSummary& known) { return std::pair(known.info.pid, known.info.token); });
    if (note->streams > process->streams) {
      warnings_.add("the trace is incomplete: process " + std::to_string(info.pid) + " wrote " +
                    std::to_string(note->streams) + " streams of calls, of which " +
                    std::to_string(process->streams) + " can be read");
    }
  }
  return false;
}

}  // namespace torchtap
