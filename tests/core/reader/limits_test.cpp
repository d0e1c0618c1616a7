// The limits of docs/format.md and docs/catalog.md: at each, a file is read, and past it refused.
#include <gtest/gtest.h>

#include <array>
#include <functional>

#include "core/catalog/error.h"
#include "core/catalog/snapshot.h"
#include "format/values.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

// Records that no writer would make.
class Records {
 public:
  explicit Records(uint64_t open_calls = 0, uint64_t recorded = 0) {
    const Word no_names = value_head(Tag::kList);
    note(NoteType::kSegment, {1, 1, 0, 0, 0, 0, open_calls, 0, recorded, value_head(Tag::kString),
                              no_names, no_names, no_names, no_names});
    note(NoteType::kOperator, {0, value_head(Tag::kString), value_head(Tag::kString), 0});
    note(NoteType::kArguments, {0, 0});
    note(NoteType::kResults, {kResultIsOp});
  }

  Records& varint(uint64_t value) {
    std::array<uint8_t, kMaxVarintBytes> bytes{};
    bytes_.append(bytes.data(), put_varint(bytes.data(), value));
    return *this;
  }
  Records& head(RecordKind kind, uint64_t operand = 0) {
    return varint(operand << kRecordKindBits | static_cast<uint64_t>(kind));
  }
  Records& begin() { return head(RecordKind::kBegin).varint(1); }
  Records& end() { return head(RecordKind::kEnd).varint(1); }
  Records& context(ContextType type, uint64_t number) {
    return head(RecordKind::kContext, number << kContextTypeBits | static_cast<uint64_t>(type));
  }
  Records& repeat() { return head(RecordKind::kNote, kFirstRepeat); }
  Records& note(NoteType type, const std::vector<Word>& words) {
    head(RecordKind::kNote, static_cast<uint64_t>(type)).varint(words.size());
    for (const Word word : words) varint(zigzag(word));
    return *this;
  }

  void write(const TemporaryTrace& trace) {
    note(NoteType::kClose, {static_cast<Word>(CloseReason::kStopped), 1, 0});
    write_file(trace.segment(0), segment_of(bytes_));
  }

  // Empty if it is read whole.
  std::string complaint() {
    const TemporaryTrace trace;
    write(trace);
    Reader reader(trace.path());
    while (reader.next() != nullptr) {
    }
    return reader.warnings().empty() ? "" : reader.warnings()[0];
  }

 private:
  std::string bytes_;
};

std::vector<Word> followed_by(std::vector<Word> words, size_t count, Word word) {
  words.resize(words.size() + count, word);
  return words;
}

void expect_limit(size_t most, const char* cause, const std::function<std::string(size_t)>& read) {
  EXPECT_EQ(read(most), "") << cause;
  EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, read(most + 1));
}

TEST(Limits, OfNesting) {
  expect_limit(32, "lists nest too deeply", [](size_t depth) {
    const auto lists = followed_by({0}, depth, value_head(Tag::kList, 1));
    return Records().note(NoteType::kResults, followed_by(lists, 1, 0)).complaint();
  });
  expect_limit(65536, "calls nest too deeply",
               [](size_t depth) { return Records(depth - 1).begin().end().complaint(); });
  expect_limit(256, "scopes nest too deeply", [](size_t depth) {
    return Records().note(NoteType::kScopes, followed_by({}, depth, 0)).complaint();
  });
  expect_limit(2048, "a stack is deeper", [](size_t frames) {
    const auto site = followed_by({0, 0, 0, 0, 0, 0, 0, frames}, 3 * frames, 0);
    return Records().note(NoteType::kOrigin, site).complaint();
  });
}

TEST(Limits, OfSizes) {
  expect_limit(4096, "a name is longer", [](size_t bytes) {
    const auto text = followed_by({value_head(Tag::kString, bytes)}, words_for_text(bytes), 0);
    return Records().note(NoteType::kText, text).complaint();
  });
  expect_limit(131072, "more than a segment may", [](size_t definitions) {
    Records records;
    for (size_t count = 3; count < definitions; ++count) records.note(NoteType::kScopes, {});
    return records.complaint();
  });
}

TEST(Limits, OfRepeats) {
  const auto repeat_call = [](Records records, size_t period) {
    return records.context(ContextType::kPeriod, period).repeat().repeat().complaint();
  };
  const Records start(0, kRecordedRepeats);
  expect_limit(2, "refers to no event",
               [&](size_t period) { return repeat_call(Records(start).begin().end(), period); });
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "refers to no event",
                      repeat_call(Records(start).begin().end(), 0));
  expect_limit(65536, "too large", [&](size_t bytes) {
    Records records = start;
    for (size_t count = 2; count < bytes; ++count) records.context(ContextType::kStep, 0);
    return repeat_call(records.begin().end(), 2);
  });
}

TEST(Limits, AClaimedSizeIsRefusedBeforeAnythingIsAllocated) {
  constexpr uint64_t kHuge = uint64_t{1} << 50;
  const auto expect_refused = [](const char* cause, Records records) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, records.complaint());
  };
  const auto text = static_cast<uint64_t>(NoteType::kText);
  const auto values = kHuge << kContextTypeBits | static_cast<uint64_t>(ContextType::kValues);
  expect_refused("a note is longer", Records().head(RecordKind::kNote, text).varint(kHuge));
  expect_refused("more summaries", Records().begin().head(RecordKind::kContext, values));
  expect_refused("calls nest too deeply", Records(kHuge));
  for (const Tag tag : {Tag::kList, Tag::kString}) {
    expect_refused("runs past", Records().note(NoteType::kResults, {0, value_head(tag, kHuge)}));
  }
}

TEST(Limits, CallsThatBeganInALostSegmentStillCountAsDepth) {
  const TemporaryTrace trace;
  Records(3).begin().end().end().begin().end().end().end().begin().end().write(trace);
  const Reading reading = read_trace(trace);
  std::vector<uint32_t> depths;
  for (const Call& call : reading.calls) {
    depths.push_back(call.depth);
    EXPECT_FALSE(call.parent);
  }
  EXPECT_EQ(depths, (std::vector<uint32_t>{3, 2, 0}));
  EXPECT_TRUE(reading.warnings.empty());
}

std::string snapshot_complaint(std::string_view record, size_t times) {
  std::string records = "torch\t2\n";
  for (size_t count = 0; count < times; ++count) records.append(record).append("\n");
  try {
    catalog::parse_snapshot(catalog::frame_snapshot(records), "snapshot");
  } catch (const catalog::CatalogError& error) {
    return error.what();
  }
  return "";
}

TEST(Limits, OfASnapshot) {
  expect_limit(1000, "over 1,000 keys",
               [](size_t keys) { return snapshot_complaint("key\tCPU", keys); });
  expect_limit(65536, "over 64 KiB",
               [](size_t bytes) { return snapshot_complaint(std::string(bytes, 'x'), 1); });
}

}  // namespace
}  // namespace torchtap::test
