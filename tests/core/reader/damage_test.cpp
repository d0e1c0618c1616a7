#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "core/questions/stats/stats.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

constexpr size_t kRecordsStart = kSegmentHeaderBytes + sizeof(Commit);

std::string write_chain(const TemporaryTrace& trace, uint64_t calls,
                        size_t segment_bytes = 1 << 20) {
  Stream stream(trace, segment_bytes);
  stream.chain(0, calls);
  stream.close();
  return read_file(trace.segment(0));
}

// Returns how many calls are left.
size_t expect_intact_part_and_warning(const TemporaryTrace& trace) {
  Reader reader(trace.path());
  size_t count = 0;
  for (; const Call* call = reader.next(); ++count) {
    if (!call->finished()) continue;
    EXPECT_EQ(call->inputs.at(0).id, count + 1);
    EXPECT_EQ(call->outputs.at(0).id, count + 2);
  }
  EXPECT_FALSE(reader.warnings().empty());
  return count;
}

TEST(Damage, NoFlippedByteGoesUnnoticed) {
  const TemporaryTrace trace;
  const std::string whole = write_chain(trace, 200);
  ASSERT_GT(whole.size(), 4200) << "needs more than one block";
  for (size_t offset = 0; offset < whole.size(); ++offset) {
    SCOPED_TRACE(offset);
    std::string bytes = whole;
    bytes[offset] = static_cast<char>(bytes[offset] ^ (1 << offset % 8));
    write_file(trace.segment(0), bytes);
    expect_intact_part_and_warning(trace);
  }
}

TEST(Damage, ACutFileKeepsItsWholeBlocks) {
  const TemporaryTrace trace;
  const std::string whole = write_chain(trace, 200);
  size_t before = 0;
  for (size_t size = 0; size < whole.size(); ++size) {
    SCOPED_TRACE(size);
    write_file(trace.segment(0), whole.substr(0, size));
    const size_t left = expect_intact_part_and_warning(trace);
    ASSERT_GE(left, before);
    before = left;
  }
  EXPECT_GT(before, 100);
}

TEST(Damage, ReadingGoesOnAtTheNextSegment) {
  const TemporaryTrace trace;
  write_chain(trace, 2000, 10'000);
  std::string bytes = read_file(trace.segment(1));
  bytes[5000] = static_cast<char>(~bytes[5000]);
  write_file(trace.segment(1), bytes);
  const Reading reading = read_trace(trace);
  EXPECT_LT(reading.calls.size(), 2000);
  EXPECT_GT(reading.calls.size(), 1600);
  EXPECT_EQ(reading.calls.back().outputs.at(0).id, 2001);
  ASSERT_EQ(reading.warnings.size(), 1);
  EXPECT_NE(reading.warnings[0].find("checksum"), std::string::npos);
}

TEST(Damage, AnyMissingSegmentIsNoticed) {
  const TemporaryTrace trace;
  write_chain(trace, 100, 1000);
  uint64_t missing = 0;
  for (; std::filesystem::exists(trace.segment(missing)); ++missing) {
    SCOPED_TRACE(missing);
    const std::string bytes = read_file(trace.segment(missing));
    std::filesystem::remove(trace.segment(missing));
    EXPECT_NE(read_trace(trace).warnings.at(0).find("missing"), std::string::npos);
    write_file(trace.segment(missing), bytes);
  }
  EXPECT_GE(missing, 3) << "needs a first, a middle and a last segment";
}

TEST(Damage, AMissingStreamIsNoticed) {
  const TemporaryTrace trace;
  Stream stream(trace);
  stream.chain(0, 1);
  stream.close(2);
  EXPECT_NE(read_trace(trace).warnings.at(0).find("wrote 2 streams"), std::string::npos);
}

TEST(Damage, APipeNamedLikeASegmentDoesNotBlock) {
  const TemporaryTrace trace;
  write_chain(trace, 3);
  ASSERT_EQ(::mkfifo((trace.path() + "/pipe.seg").c_str(), 0600), 0);
  EXPECT_EQ(expect_intact_part_and_warning(trace), 3);
}

// The checksum stops accidents. This is about what gets past it, and relies on the sanitizers.
TEST(Damage, NonsenseBehindASoundChecksumIsReadWithinBounds) {
  const TemporaryTrace trace;
  const std::string whole = write_chain(trace, 5);
  size_t refused = 0;
  size_t accepted = 0;
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    std::string records = whole.substr(kRecordsStart);
    for (uint64_t change = 0; change <= seed % 3; ++change) {
      const uint64_t random = mix(seed, change);
      const size_t offset = (random >> 16) % records.size();
      if (random % 4 == 0) {
        records.insert(offset, (random >> 8) % 9, '\xff');
      } else {
        records[offset] = static_cast<char>(random >> 8);
      }
    }
    write_file(trace.segment(0), segment_of(records));
    ++(read_trace(trace, {Level::kAll, {}}).warnings.empty() ? accepted : refused);
    Progress progress;
    total_calls(trace.path(), {Level::kAll}, progress);
  }
  EXPECT_GT(refused, 500);
  EXPECT_GT(accepted, 50);
}

TEST(Extensions, OptionalNotesAndContextsAreSkipped) {
  const TemporaryTrace trace;
  const std::string whole = write_chain(trace, 2);
  constexpr size_t kCloseNoteBytes = 5;
  const auto with_record = [&](std::string_view record) {
    std::string records = whole.substr(kRecordsStart);
    records.insert(records.size() - kCloseNoteBytes, record);
    write_file(trace.segment(0), segment_of(records));
    return read_trace(trace);
  };
  // Note type 31 with two words, then context 15.
  const Reading skipped = with_record("\x7e\x02\x08\x09\x3f");
  EXPECT_EQ(skipped.lines.size(), 2);
  EXPECT_TRUE(skipped.warnings.empty());
  // Note type 15 is not optional.
  EXPECT_NE(with_record("\x3e\x01\x08").warnings.at(0).find("unknown type"), std::string::npos);
}

}  // namespace
}  // namespace torchtap::test
