#include "core/reader/reader.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "base/escape.h"
#include "base/file_descriptor.h"
#include "format/budget.h"
#include "format/directory/directory.h"

namespace torchtap::reader {
namespace {

constexpr size_t kHeaderReadBytes = 8192;

}  // namespace

Reader::Reader(const std::string& path, std::optional<uint64_t> only_stream)
    : Reader(std::vector{path}, only_stream) {}

Reader::Reader(const std::vector<std::string>& paths, std::optional<uint64_t> only_stream) {
  std::map<std::pair<int64_t, uint64_t>, const std::string*> holders;
  for (const std::string& path : paths) {
    const size_t known_processes = processes_.size();
    const size_t known_streams = streams_.size();
    scan(path);
    for (const ProcessSummary& process : std::span(processes_).subspan(known_processes)) {
      const auto [holder, added] =
          holders.try_emplace({process.info.pid, process.info.token}, &path);
      if (added) continue;
      throw TraceError(in_quotes(*holder->second) + " and " + in_quotes(path) +
                       " both hold process " + std::to_string(process.info.pid) +
                       " of one run, whose calls would count twice; give each trace once");
    }
    if (const Ledger ledger = Ledger::read(path); ledger.dropped_segments != 0) {
      for (StreamFiles& stream : std::span(streams_).subspan(known_streams))
        stream.has_budget = true;
      warnings_.add((paths.size() > 1 ? "in " + in_quotes(path) + ", " : "") + "the oldest " +
                    std::to_string(ledger.dropped_calls) +
                    " calls, of all levels, were dropped to keep within --max-size");
    }
  }
  if (only_stream) {
    std::erase_if(streams_, [&](const StreamFiles& stream) { return stream.key != *only_stream; });
  }
  for (const StreamFiles& stream : streams_) total_bytes_ += stream.bytes;
  group_by_host();
}

void Reader::group_by_host() {
  const auto start_of = [](const ProcessSummary& process) { return process.info.start_unix_ns; };
  if (!processes_.empty()) start_unix_ns_ = start_of(std::ranges::min(processes_, {}, start_of));

  // Ranks are compared as unsigned, so that processes without one (-1) come last.
  std::set<std::pair<uint64_t, std::string>> by_rank;
  for (const ProcessSummary& process : processes_) {
    by_rank.emplace(process.info.rank, process.info.host.view());
  }
  std::map<std::string_view, size_t> numbers;
  for (const auto& [rank, name] : by_rank) numbers.try_emplace(name, numbers.size());

  for (ProcessSummary& process : processes_) process.host = numbers.at(process.info.host.view());
  std::ranges::stable_sort(processes_, {}, [&](const ProcessSummary& process) {
    return std::pair(process.host, start_of(process));
  });
  std::ranges::stable_sort(streams_, {},
                           [this](const StreamFiles& stream) { return begin_ns(stream); });
  hosts_.resize(std::max<size_t>(numbers.size(), 1));
  for (StreamFiles& stream : streams_) {
    stream.names_host = has_several_hosts();
    hosts_[numbers.at(stream.process.host.view())].streams.push_back(&stream);
  }
}

// Groups the segment files by what their headers say, whatever their file names.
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
      const auto [known, added] = processes.try_emplace(
          key, ProcessSummary{header.process, header.torch_version, 0, header.recorded});
      ProcessSummary& process = known->second;
      if (added) process.info.rank = read_rank(path, header.process);
      StreamFiles& stream = streams[{key, header.stream}];
      if (stream.files.empty()) {
        ++process.streams;
        stream.process = process.info;
        stream.key = header.stream_key();
        stream.buffered = (header.recorded & kRecordedBuffered) != 0;
        stream.time_ns = header.time_ns;
      }
      stream.time_ns = std::min(stream.time_ns, header.time_ns);
      std::error_code gone;
      if (const auto bytes = std::filesystem::file_size(file, gone); !gone) stream.bytes += bytes;
      stream.files.push_back({header.sequence, file});
    } catch (const Damage& damage) {
      warnings_.add_damage(file, 0, damage);
    }
  }
  for (const std::string& file : list_files(path, kErrorSuffix)) {
    std::string message = "the trace is incomplete: ";
    const std::string reason = read_small_file(file).value_or("a process was not recorded");
    append_escaped(message, std::string_view(reason).substr(0, reason.find('\n')));
    warnings_.add(message);
  }
  for (auto& [key, process] : processes) processes_.push_back(std::move(process));
  for (auto& [key, stream] : streams) {
    std::ranges::stable_sort(stream.files, {}, &StreamFiles::File::sequence);
    streams_.push_back(std::move(stream));
  }
}

bool Reader::has_values() const {
  return std::ranges::any_of(processes_, [](const ProcessSummary& process) {
    return (process.recorded & kRecordedValues) != 0;
  });
}

double Reader::progress() const {
  uint64_t bytes = finished_bytes_;
  for (const Host& host : hosts_) {
    if (host.current.reader) bytes += host.current.reader->bytes_read();
    for (const Cursor& cursor : host.waiting) bytes += cursor.reader->bytes_read();
  }
  return bytes >= total_bytes_ ? 1 : static_cast<double>(bytes) / static_cast<double>(total_bytes_);
}

uint64_t Reader::begin_ns(const StreamFiles& stream) const {
  return stream.time_ns + (static_cast<uint64_t>(stream.process.start_unix_ns) -
                           static_cast<uint64_t>(start_unix_ns_));
}

const Call* Reader::next() {
  if (hosts_.size() == 1) return next_of(hosts_[0]);
  if (last_host_ == nullptr) {
    for (Host& host : hosts_) move_on(host);
  } else {
    const auto before = last_host_->position();
    move_on(*last_host_);
    if (last_host_->position() == before) return last_host_->current.call;
  }
  last_host_ = &*std::ranges::min_element(hosts_, {}, &Host::position);
  return last_host_->current.call;
}

// Advances the host to its next call, and updates its program's progress.
void Reader::move_on(Host& host) {
  if (const Call* given = host.current.call;
      given != nullptr && given->op().has(kOperatorCollective) && given->at(Level::kOp)) {
    host.collectives =
        std::max(host.collectives, ++host.collectives_by_process[given->process_key()]);
  }
  if (const Call* call = next_of(host); call != nullptr && call->context.step > host.step) {
    host.step = call->context.step;
    host.collectives = 0;
    host.collectives_by_process.clear();
  }
}

const Call* Reader::next_of(Host& host) {
  const auto has_unopened = [&host] { return host.next_stream < host.streams.size(); };
  if (host.current.reader && advance(host.current)) {
    if (host.waiting.empty() && !has_unopened()) return host.current.call;
    wait(host, std::move(host.current));
  }
  host.current = {};

  while (has_unopened() && (host.waiting.empty() || begin_ns(*host.streams[host.next_stream]) <=
                                                        host.waiting.front().end_ns)) {
    const StreamFiles& stream = *host.streams[host.next_stream++];
    Cursor cursor{std::make_unique<StreamReader>(
                      stream, Decoder(next_id_, start_unix_ns_, stream.process.rank), warnings_),
                  &stream};
    if (advance(cursor)) wait(host, std::move(cursor));
  }
  if (host.waiting.empty()) return nullptr;

  std::ranges::pop_heap(host.waiting, std::greater(), &Cursor::end_ns);
  host.current = std::move(host.waiting.back());
  host.waiting.pop_back();
  return host.current.call;
}

void Reader::wait(Host& host, Cursor cursor) {
  host.waiting.push_back(std::move(cursor));
  std::ranges::push_heap(host.waiting, std::greater(), &Cursor::end_ns);
}

bool Reader::advance(Cursor& cursor) {
  cursor.call = cursor.reader->next();
  if (cursor.call != nullptr) {
    const Call& call = *cursor.call;
    cursor.end_ns = call.finished() ? call.start_ns + call.duration_ns : UINT64_MAX;
    return true;
  }
  finished_bytes_ += cursor.reader->bytes_read();
  if (const auto& note = cursor.reader->closed(); note && !cursor.stream->has_budget) {
    const ProcessInfo& info = cursor.stream->process;
    const auto process = std::ranges::find(
        processes_, std::pair(info.pid, info.token),
        [](const ProcessSummary& known) { return std::pair(known.info.pid, known.info.token); });
    if (note->streams > process->streams) {
      warnings_.add("the trace is incomplete: " + cursor.stream->process_name() + " wrote " +
                    std::to_string(note->streams) + " streams of calls, of which " +
                    std::to_string(process->streams) + " can be read");
    }
  }
  return false;
}

}  // namespace torchtap::reader
