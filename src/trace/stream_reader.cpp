#include "trace/stream_reader.h"

#include <algorithm>
#include <utility>

#include "trace/escape.h"

namespace torchtap {
namespace {

constexpr size_t kReadAheadBytes = size_t{64} << 10;
constexpr size_t kMostWarnings = 20;

}  // namespace

void Warnings::add(std::string message) {
  if (std::ranges::find(messages_, message) != messages_.end()) return;
  if (messages_.size() < kMostWarnings) {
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

StreamReader::StreamReader(const StreamFiles& stream, Decoder decoder, Warnings& warnings)
    : stream_(stream), decoder_(std::move(decoder)), warnings_(warnings) {}

const Call* StreamReader::next() {
  while (true) {
    try {
      if (const Call* call = decoder_.next(records_)) return call;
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
  if (file.sequence != expected) {
    warnings_.add("calls of " + process_name() + " are missing: the segments before " +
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
    warnings_.add("the trace is incomplete: " + process_name() +
                  " is still recording, or ended without closing it");
  } else if (note->is(CloseReason::kContinues)) {
    if (last) {
      warnings_.add("the trace is incomplete: the segment after " +
                    in_quotes(stream_.files.back().path) + " is missing");
      decoder_.reset();
    }
  } else if (!note->is(CloseReason::kStopped)) {
    warnings_.add("the trace is incomplete: recording stopped early in " + process_name() +
                  ", and " + std::to_string(note->lost_calls) + " calls were lost");
  }
  blocks_.reset();
}

// The open calls go too: they may have ended in the part that is lost.
void StreamReader::skip_rest_of_file(const Damage& damage) {
  warnings_.add_damage(stream_.files[next_file_ - 1].path, blocks_ ? blocks_->block_offset() : 0,
                       damage);
  blocks_.reset();
  records_ = ByteReader();
  decoder_.reset();
}

std::string StreamReader::process_name() const {
  return "process " + std::to_string(stream_.process.pid);
}

}  // namespace torchtap
