// Origins and summaries, from the writer to the questions that read them.
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <random>
#include <vector>

#include "base/crc32c.h"
#include "base/error.h"
#include "core/model/call_tensors.h"
#include "core/questions/diff/diff.h"
#include "core/questions/nan/nan.h"
#include "core/questions/why/why.h"
#include "format/directory/directory.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

TensorValues summary_for(Access access, uint64_t hash, uint64_t nans = 0) {
  return {0, access, TensorValues::State::kChecked, 0, 4, 0, {hash, nans, 0, 0, -1, 0.1, 2, 3}};
}

// Calls that use every kind of context record. From the middle on their results hold a NaN.
void write_rich_calls(const TemporaryTrace& trace, uint64_t calls, size_t segment_bytes) {
  Stream stream(trace, segment_bytes);
  const std::array scopes{Text::of("outer"), Text::of("")};
  for (uint64_t call = 0; call < calls; ++call) {
    OriginRecord origin{
        .api = Text::of("torch.add"),
        .module = call % 3 == 0 ? Text() : Text::of(""),
        .source = {Text::of("train.py"), static_cast<uint32_t>(call % 7), Text::of("main")},
        .stack = {{Text::of("outer.py"), 1, Text::of("<module>")}}};
    origin.compute_key();
    stream.context = {&origin,
                      scopes,
                      call % 2,
                      call % 3,
                      call / 10,
                      Text::of("AddBackward0"),
                      Text::of("aten::add"),
                      call == 0 ? 0 : node_key(1, call - 1)};
    const std::array values{summary_for(Access::kRead, call, call > calls / 2 ? 1 : 0),
                            summary_for(Access::kResult, call + 1, call >= calls / 2 ? 1 : 0)};
    stream.findings = {node_key(1, call), 1, values, 2 * call + 1, {}};
    stream.chain(call, 1);
  }
  stream.close();
}

TEST(Context, ReadsBackAcrossSegments) {
  const TemporaryTrace trace;
  write_rich_calls(trace, 2000, 5000);
  ASSERT_GT(list_segments(trace.path()).size(), 10);
  Listing listing(trace.path(), {});
  Progress progress;
  uint64_t count = 0;
  listing.visit(progress, [&](const Entry& entry) {
    const Call& call = *entry.call;
    const uint64_t number = count++;
    EXPECT_EQ(call.origin().line, number % 7);
    EXPECT_EQ(call.origin().module, number % 3 == 0 ? OptionalText() : "");
    EXPECT_EQ(call.origin().stack.at(0).function, "<module>");
    EXPECT_EQ(call.context.scopes != nullptr, number % 2 == 1);
    EXPECT_EQ(call.phase(), static_cast<Phase>(number % 3));
    EXPECT_EQ(call.context.step, number / 10);
    EXPECT_EQ(entry.forward_index, number == 0 ? std::nullopt : std::optional(number - 1));
    EXPECT_EQ(call.random_state, 2 * number + 1);
    EXPECT_EQ(call.values.at(0).summary.hash, number);
    EXPECT_EQ(call.values.at(1).summary.max, 0.1);
    return !::testing::Test::HasFailure();
  });
  EXPECT_EQ(count, 2000);
}

TEST(Values, AnySummaryReadsBackAndARepeatedOneIsShort) {
  std::mt19937_64 random(std::hash<std::string>()("values"));
  ValuesCodec writer;
  ValuesCodec reader;
  for (int round = 0; round < 5000; ++round) {
    TensorValues values = summary_for(Access::kWritten, random() % 3000, random() % 2 * random());
    values.tensor = static_cast<uint32_t>(random());
    values.count = random();
    values.flags = random() % 8;
    values.summary.min = round % 2 == 0 ? std::bit_cast<double>(random() >> 2) : -0.5;
    values.summary.max = static_cast<double>(random() % 100);
    values.summary.weighted_sum = static_cast<float>(random());
    for (const size_t longest : {ValuesCodec::kMaxBytes, size_t{8}}) {
      std::array<uint8_t, ValuesCodec::kMaxBytes> bytes{};
      std::vector<uint64_t> sums;
      const std::span<const uint8_t> written(bytes.data(), writer.put(bytes.data(), values, sums));
      ASSERT_LE(written.size(), longest);
      ByteReader source(written);
      std::span<const uint64_t> unread = sums;
      const TensorValues read = reader.read(source, unread);
      ASSERT_TRUE(unread.empty());
      ASSERT_EQ(std::bit_cast<SummaryWords>(read.summary),
                std::bit_cast<SummaryWords>(values.summary));
      ASSERT_EQ(std::tie(read.tensor, read.count, read.flags),
                std::tie(values.tensor, values.count, values.flags));
      ASSERT_EQ(source.remaining(), 0);
    }
  }
}

TEST(Values, ADeferredSummaryIsFoundLaterOrLeftUnchecked) {
  const TemporaryTrace trace;
  Stream stream(trace, 200);
  for (uint64_t ticket = 1; ticket <= 40; ++ticket) {
    const std::array values{
        TensorValues{0, Access::kResult, TensorValues::State::kDeferred, 0, 4, ticket, {}}};
    stream.findings.values = values;
    stream.chain(ticket - 1, 1);
    if (ticket != 35) continue;
    std::vector<Summary> summaries(30);
    for (size_t index = 0; index < summaries.size(); ++index) {
      summaries[index] = {.hash = 100 + index, .weighted_sum = 0.5};
    }
    stream.writer().resolve(1, summaries);
  }
  stream.close();
  const Reading reading = read_trace(trace);
  ASSERT_EQ(reading.calls.size(), 40);
  for (size_t index = 0; index < 40; ++index) {
    const TensorValues& values = reading.calls[index].values.at(0);
    EXPECT_EQ(values.checked(), index < 30);
    EXPECT_EQ(values.summary.hash, index < 30 ? 100 + index : 0);
    EXPECT_EQ(values.summary.weighted_sum, index < 30 ? 0.5 : 0);
  }
}

TEST(Questions, SurviveForgedRecordsWithSoundChecksums) {
  const TemporaryTrace original;
  const TemporaryTrace forged;
  write_rich_calls(original, 12, 1 << 20);
  const std::string whole = read_file(original.segment(0));
  constexpr size_t kStart = kSegmentHeaderBytes + sizeof(Commit);
  std::mt19937 random(static_cast<uint32_t>(whole.size()));
  size_t differing = 0;
  for (int round = 0; round < 1500; ++round) {
    std::string bytes = whole;
    for (int change = 0; change <= round % 3; ++change) {
      bytes[kStart + random() % (bytes.size() - kStart)] = static_cast<char>(random());
    }
    const std::span records(reinterpret_cast<const uint8_t*>(bytes.data()) + kStart,
                            bytes.size() - kStart);
    const Commit commit{static_cast<uint32_t>(records.size()), 1, crc32c(0, records)};
    bytes.replace(kSegmentHeaderBytes, sizeof commit,
                  std::bit_cast<std::array<char, sizeof commit>>(commit).data(), sizeof commit);
    write_file(forged.segment(0), bytes);
    Progress progress;
    try {
      read_trace(forged, {Level::kAll, {}});
      const std::string report = diff_answer(
          {RunChoice{original.path(), {}}, RunChoice{forged.path(), {}}},
          {.tolerance = round % 2 == 0 ? std::optional(Tolerance{0.1, 0}) : std::nullopt,
           .aligned = round % 3 == 0},
          progress);
      differing += report.starts_with(R"({"identical": false)") ? 1 : 0;
      nan_answer(forged.path(), true, progress);
      why_answer(explain_tensor(forged.path(), 5, UINT64_MAX, 3, progress));
    } catch (const TraceError&) {
      continue;  // It has no values, or no such tensor.
    }
  }
  EXPECT_GT(differing, 50);
}

}  // namespace
}  // namespace torchtap::test
