#include "core/reader/reader.h"

#include <algorithm>
#include <charconv>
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
#include "format/file_names.h"

namespace torchtap::reader {
namespace {

constexpr size_t kHeaderReadBytes = 8192;

// The bytes of a segment's records, up to any damage.
size_t record_bytes(const std::string& path) {
  size_t bytes = 0;
  try {
    for (BlockReader blocks(path, kHeaderReadBytes); const auto block = blocks.next();) {
      bytes += block->size();
    }
  } catch (const Damage&) {  // NOLINT(bugprone-empty-catch)
    // It is reported if this copy is the one that is read.
  }
  return bytes;
}

ProcessSummary summary_of(const std::string& path, const SegmentHeader& header) {
  ProcessSummary process{header.process, header.torch_version, 0, header.recorded};
  process.info.rank = read_rank(path, header.process);
  process.windows = header.windows;
  const std::string prefix = process_prefix(path, header.process);
  if (const auto text = read_small_file(prefix + kSetupSuffix.data())) {
    std::from_chars(text->data(), text->data() + text->size(), process.setup_end_ns);
  }
  if (const auto text = read_small_file(prefix + kExceptionSuffix.data())) {
    process.exception = ProcessException::parse(*text);
  }
  return process;
}

}  // namespace

Reader::Reader(const std::string& path, const StreamChoice& choice)
    : Reader(std::vector{path}, choice) {}

Reader::Reader(const std::vector<std::string>& paths, const StreamChoice& choice) : paths_(paths) {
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
      trimmed_ = true;
      for (StreamFiles& stream : std::span(streams_).subspan(known_streams))
        stream.has_budget = true;
      warnings_.add((paths.size() > 1 ? "in " + in_quotes(path) + ", " : "") + "the oldest " +
                    std::to_string(ledger.dropped_calls) +
                    " calls, of all levels, were dropped to keep within --max-size");
    }
  }
  group_by_host(choice);
}

void Reader::group_by_host(const StreamChoice& choice) {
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
    const std::optional<uint64_t> first = choice ? choice(stream.key) : 0;
    if (!first) continue;
    std::erase_if(stream.files, [&](const auto& file) { return file.sequence < *first; });
    if (stream.files.empty()) continue;
    ++stream_count_;
    total_bytes_ += stream.bytes;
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
      const auto [known, added] = processes.try_emplace(key);
      ProcessSummary& process = known->second;
      if (added) process = summary_of(path, header);
      StreamFiles& stream = streams[{key, header.stream}];
      if (stream.files.empty()) {
        ++process.streams;
        stream.process = process.info;
        stream.key = header.stream_key();
        stream.prefix = process_prefix(path, header.process);
        stream.setup_end_ns = process.setup_end_ns;
        stream.exception = process.exception;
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
    drop_copies(stream);
    streams_.push_back(std::move(stream));
  }
}

// A segment that was copied within the trace, as by `cp` or a sync tool, would count its calls
// twice. The copy with the most records is read, because another may date from when the file was
// growing.
void Reader::drop_copies(StreamFiles& stream) {
  std::vector<StreamFiles::File> kept;
  for (StreamFiles::File& file : stream.files) {
    if (kept.empty() || kept.back().sequence != file.sequence) {
      kept.push_back(std::move(file));
      continue;
    }
    if (record_bytes(file.path) > record_bytes(kept.back().path)) std::swap(file, kept.back());
    warnings_.add(in_quotes(file.path) + " is a copy of " + in_quotes(kept.back().path) +
                  " and is left out; delete it");
  }
  stream.files = std::move(kept);
}

bool Reader::any_recorded(uint64_t option) const {
  return std::ranges::any_of(
      processes_, [&](const ProcessSummary& process) { return (process.recorded & option) != 0; });
}

std::string_view Reader::windows() const {
  for (const ProcessSummary& process : processes_) {
    if (!process.windows.empty()) return process.windows;
  }
  return {};
}

void Reader::name_setup(const StreamFiles& stream, Call& call) {
  std::shared_ptr<const SetupNames>& names = setup_names_[call.process_key()];
  if (!names) {
    std::vector<const StreamFiles*> streams;
    for (const StreamFiles& other : streams_) {
      if (other.prefix == stream.prefix) streams.push_back(&other);
    }
    names = std::make_shared<SetupNames>(streams);
  }
  SetupNames::apply(names, call);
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

bool Reader::includes_event(const Call& call) const {
  if (call.event()) return events_;
  return call.op().name == kMemoryMarkerName ? memory_ : stored_data_;
}

bool Reader::advance(Cursor& cursor) {
  Call* read = cursor.reader->next();
  while (read != nullptr && read->is_event() && !includes_event(*read)) {
    read = cursor.reader->next();
  }
  cursor.call = read;
  if (read != nullptr) {
    Call& call = *read;
    if (call.setup) name_setup(*cursor.stream, call);
    cursor.end_ns = call.finished() ? call.start_ns + call.duration_ns : UINT64_MAX;
    return true;
  }
  finished_bytes_ += cursor.reader->bytes_read();
  if (const auto& note = cursor.reader->closed()) {
    const ProcessInfo& info = cursor.stream->process;
    const auto process = std::ranges::find(
        processes_, std::pair(info.pid, info.token),
        [](const ProcessSummary& known) { return std::pair(known.info.pid, known.info.token); });
    process->closed |= !note->is(CloseReason::kContinues);
    if (!cursor.stream->has_budget && note->streams > process->streams) {
      warnings_.add("the trace is incomplete: " + cursor.stream->process_name() + " wrote " +
                    std::to_string(note->streams) + " streams of calls, of which " +
                    std::to_string(process->streams) + " can be read");
    }
  }
  return false;
}

}  // namespace torchtap::reader
