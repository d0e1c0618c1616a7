#include "core/reader/stream_reader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/escape.h"
#include "base/file_descriptor.h"

namespace torchtap::reader {
namespace {

constexpr size_t kReadAheadBytes = size_t{64} << 10;
constexpr size_t kMaxWarnings = 100;

// "ValueError at train.py:12 (the first line of its message)".
std::string exception_text(const std::optional<ProcessException>& exception) {
  if (!exception) return "an exception";
  std::string text = exception->type;
  if (const bool user = !exception->user_file.empty(); user || !exception->file.empty()) {
    text += " at " + (user ? exception->user_file : exception->file) + ":" +
            std::to_string(user ? exception->user_line : exception->line);
  }
  if (!exception->message.empty()) {
    text += " (" + exception->message.substr(0, exception->message.find('\n')) + ")";
  }
  std::string escaped;
  append_escaped(escaped, text);
  return escaped;
}

}  // namespace

std::string StreamFiles::process_name() const {
  std::string name = "process " + std::to_string(process.pid);
  if (names_host) append_escaped(name.append(" on "), process.host.view());
  return name;
}

void Warnings::add(std::string message) {
  if (std::ranges::find(messages_, message) != messages_.end()) return;
  if (messages_.size() < kMaxWarnings) {
    messages_.push_back(std::move(message));
  } else {
    ++left_out_;
  }
}

void Warnings::add_damage(const std::string& path, size_t offset, const Damage& damage) {
  add(in_quotes(path) + " is damaged from byte " + std::to_string(offset) + " on (" +
      damage.what() + "); the calls in the rest of that file are left out");
}

std::vector<std::string> Warnings::messages() const {
  std::vector<std::string> all = messages_;
  if (left_out_ > 0) all.push_back("and " + std::to_string(left_out_) + " more such warnings");
  return all;
}

// Reads the stream a second time, a little ahead, for the summaries that came late from a device.
class StreamReader::Lookahead {
 public:
  explicit Lookahead(const StreamFiles& stream) : reader_(stream, Decoder(ids_, 0), warnings_) {
    reader_.decoder_.on_deferred(
        [this](Words note, Words sums, Words filled) { add(note, sums, filled); });
  }

  void resolve(TensorValues& values) {
    while (newest_ < values.ticket && !done_) done_ = reader_.read_call() == nullptr;
    const auto& [ticket, summary, filled] = slot_of(values.ticket);
    const bool found = ticket == values.ticket;
    values.state = found ? TensorValues::State::kChecked : TensorValues::State::kUnchecked;
    if (!found) return;
    values.summary = summary;
    if (filled)
      values.flags = (values.flags & ~TensorValues::kUninitialised) | TensorValues::kProduced;
  }

 private:
  struct Resolved {
    uint64_t ticket = 0;
    Summary summary{};
    bool filled = false;
  };

  // The table grows with the tickets, since a trace can have many short streams.
  Resolved& slot_of(uint64_t ticket) {
    const size_t slot = ticket % kLiveTickets;
    if (slot >= known_.size()) known_.resize(std::bit_ceil(slot + 1));
    return known_[slot];
  }

  void add(Words note, Words weighted_sums, Words filled) {
    if (note.size() % kDeferredWords != 1) throw Damage("a note of summaries is cut");
    uint64_t ticket = note[0];
    for (size_t index = 0; index < note.size() / kDeferredWords; ++index) {
      SummaryWords words{};
      std::ranges::copy(note.subspan(1 + index * kDeferredWords, kDeferredWords), words.begin());
      if (index < weighted_sums.size()) words.back() = weighted_sums[index];
      slot_of(ticket) = {ticket, std::bit_cast<Summary>(words)};
      newest_ = ticket++;
    }
    for (const Word listed : filled) {
      if (Resolved& slot = slot_of(listed); slot.ticket == listed) slot.filled = true;
    }
  }

  uint64_t ids_ = 0;
  Warnings warnings_;
  StreamReader reader_;
  std::vector<Resolved> known_;
  uint64_t newest_ = 0;
  bool done_ = false;
};

StreamReader::StreamReader(const StreamFiles& stream, Decoder decoder, Warnings& warnings)
    : stream_(stream), decoder_(std::move(decoder)), warnings_(warnings) {
  decoder_.set_setup_end(stream.setup_end_ns);
}

StreamReader::~StreamReader() = default;

Call* StreamReader::next() {
  Call* call = read_call_with_error();
  if (call == nullptr) return nullptr;
  if (call->collective) read_completion(*call->collective);
  for (TensorValues& values : call->values) {
    if (values.state != TensorValues::State::kDeferred) continue;
    if (!lookahead_) lookahead_ = std::make_unique<Lookahead>(stream_);
    lookahead_->resolve(values);
  }
  if (call->finished()) return call;
  const std::optional<CloseNote>& note = closed();
  if (!note && stream_.buffered) return call;  // It may have ended in the block that is missing.
  if (!(note && note->is(CloseReason::kStopped)) && !std::exchange(warned_of_unfinished_, true)) {
    std::string message =
        "thread " + std::to_string(call->thread.number) + " of " + stream_.process_name();
    append_escaped(message.append(" was last in "), call->op().dotted_name);
    if (const Origin& origin = call->origin(); origin.file) {
      append_escaped(message.append(", called at "), *origin.file);
      message.append(":").append(std::to_string(origin.line));
    }
    warnings_.add(message);
  }
  return call;
}

// An exception reaches Python, and so the trace, only after the calls that it ends.
Call* StreamReader::read_call_with_error() {
  if (held_.empty()) [[likely]] {
    Call* call = read_call();
    if (call == nullptr || !call->error) return call;
    held_.push_back(*call);
  }
  while (decoder_.awaits_error(held_.front())) {
    const Call* later = read_call();
    if (later == nullptr) break;
    held_.push_back(*later);
  }
  released_ = std::move(held_.front());
  held_.pop_front();
  return &released_;
}

void StreamReader::read_completion(Collective& collective) {
  if (!collective.slot) return;
  std::array<uint8_t, sizeof(Completion)> bytes{};
  try {
    FileDescriptor(stream_.prefix + kCompletionsSuffix.data(), O_RDONLY)
        .read_at(*collective.slot * bytes.size(), bytes);
  } catch (const std::system_error&) {
    return;
  }
  const auto completion = std::bit_cast<Completion>(bytes);
  // Under --max-size, a later collective takes over the slot.
  if (const uint64_t holder = completion.number_and_failed >> 1; holder <= collective.number) {
    collective.state = Collective::State::kPending;
  } else if (holder == collective.number + 1) {
    collective.state = (completion.number_and_failed & 1) != 0 ? Collective::State::kFailed
                                                               : Collective::State::kCompleted;
    collective.end_ns = completion.time_ns + decoder_.clock_offset_ns();
  }
}

Call* StreamReader::read_call() {
  while (true) {
    try {
      if (Call* call = decoder_.next(records_)) return call;
      if (!next_block()) return decoder_.next_unfinished();
    } catch (const Damage& damage) {
      skip_rest_of_file(damage);
    }
  }
}

bool StreamReader::next_block() {
  while (blocks_ || open_next_file()) {
    if (const auto block = blocks_->next()) {  // NOLINT(bugprone-unchecked-optional-access)
      records_ = ByteReader(*block);
      bytes_read_ += block->size();
      return true;
    }
    finish_file();
  }
  return false;
}

bool StreamReader::open_next_file() {
  if (next_file_ == stream_.files.size()) return false;
  const uint64_t expected = next_file_ == 0 ? 0 : stream_.files[next_file_ - 1].sequence + 1;
  const StreamFiles::File& file = stream_.files[next_file_++];
  if (file.sequence != expected && !(stream_.has_budget && expected == 0)) {
    warnings_.add("calls of " + stream_.process_name() + " are missing: the segments before " +
                  in_quotes(file.path) + " do not lead up to it");
    decoder_.reset();
  }
  blocks_.emplace(file.path, kReadAheadBytes);
  return true;
}

void StreamReader::finish_file() {
  const bool last = next_file_ == stream_.files.size();
  const std::optional<CloseNote>& note = closed();
  if (!note) {
    if (!last || !(blocks_ && blocks_->ended_open())) throw Damage("it is cut short");
    warnings_.add("the trace is incomplete: " + stream_.process_name() +
                  " is still recording, or ended without closing it");
    if (stream_.buffered) {
      warnings_.add("up to 4 kB of the last calls of each thread of " + stream_.process_name() +
                    " are missing, as its file system has no shared mappings; so the trace cannot "
                    "tell where it stopped");
    }
  } else if (note->is(CloseReason::kContinues)) {
    if (last) {
      warnings_.add("the trace is incomplete: the segment after " +
                    in_quotes(stream_.files.back().path) + " is missing");
      decoder_.reset();
    }
  } else if (note->is(CloseReason::kException)) {
    warnings_.add("the trace is incomplete: " + stream_.process_name() + " ended with " +
                  exception_text(stream_.exception));
  } else if (!note->is(CloseReason::kStopped)) {
    warnings_.add("the trace is incomplete: recording stopped early in " + stream_.process_name() +
                  ", and " + std::to_string(note->lost_calls) + " calls were lost");
  }
  blocks_.reset();
}

// The open calls are dropped too, since they may have ended in the part that is lost.
void StreamReader::skip_rest_of_file(const Damage& damage) {
  warnings_.add_damage(stream_.files[next_file_ - 1].path, blocks_ ? blocks_->block_offset() : 0,
                       damage);
  blocks_.reset();
  records_ = ByteReader();
  decoder_.reset();
}

}  // namespace torchtap::reader
