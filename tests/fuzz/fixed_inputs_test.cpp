// The fuzzers' targets on fixed inputs. The sanitizers are the judges of how they are read.
#include <gtest/gtest.h>

#include <array>
#include <memory>
#include <string>

#include "format/file_names.h"
#include "format/file_sink.h"
#include "format/values.h"
#include "fuzz/targets.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

TEST(FuzzTargets, EachQuestionIsAnsweredOnTheGoldenTrace) {
  const std::string segment =
      read_file(TORCHTAP_TESTS_FOLDER "/golden/v1.ttap/8183-eaf8b28c.0.0.seg");
  int answered = 0;
  for (char question = 0; question < 16; ++question) {
    answered += fuzz_trace(std::string(1, question).append(segment).append(segment)) ? 1 : 0;
  }
  EXPECT_EQ(answered, 13) << "all but those about ranks and names, as it has none";
  constexpr char kAsksNan = 2 * 16 + 1;  // With variant 0, that question is `check`.
  EXPECT_TRUE(fuzz_trace(kAsksNan + segment));
}

TEST(FuzzTargets, MemoryIsAnsweredAndExportedOnTheGoldenTraceThatHasIt) {
  const std::string segment =
      read_file(TORCHTAP_TESTS_FOLDER "/golden/v1-memory.ttap/32229-bafbb91c.0.0.seg");
  // `check`, `memory` at the peak and at a call, Perfetto and the tables.
  for (const int question : {1, 5 * 16 + 2, 7 * 16 + 2, 10, 12}) {
    EXPECT_TRUE(fuzz_trace(static_cast<char>(question) + segment)) << question;
  }
}

TEST(FuzzTargets, EachReplayIsAnsweredOnTheGoldenReplayableTrace) {
  const std::string prefix = TORCHTAP_TESTS_FOLDER "/golden/v1-replayable.ttap/4611-9c0f6fde";
  const std::string segment = read_file(prefix + ".0.0.seg");
  const std::string data = std::string(kSegmentMagic) + "D" + read_file(prefix + ".data");
  const std::string both = segment + segment + data + data;
  constexpr char kMatchesElements = 0;
  constexpr char kMatchesSummaries = 16;
  EXPECT_FALSE(fuzz_replay(kMatchesElements + both)) << "the echo executor cannot run randperm";
  EXPECT_TRUE(fuzz_replay(kMatchesSummaries + both));
  for (char question = 1; question < 5; ++question) {
    EXPECT_TRUE(fuzz_replay(std::string(1, question).append(segment).append(data))) << +question;
  }
}

// The segment of rank 0 or 1: an event, a collective and a call that fails, on a named tensor.
std::string segment_with_facts(int64_t rank) {
  const TemporaryTrace trace;
  const ProcessInfo process{.token = 1, .pid = kProcess.pid + rank, .rank = rank};
  StreamWriter writer(std::make_unique<FileSink>(trace.path(), process, 0, 0),
                      {process, 0, vocabulary(), size_t{8} << 20,
                       kRecordedValues | kRecordedGradients | kRecordedProgram, "0:2"});
  static const NameId weight = add_name({.name = Text::intern("0.weight"), .stem = 8});
  const std::array names{NamedTensor{0, weight}};
  const std::array tensors{TensorRef{1, 1, 0}};
  uint64_t time_ns = 0;
  const auto begin = [&](std::string_view op, uint64_t flags, Role role) {
    WordBuffer definition;
    definition.push(++time_ns);
    put_text(definition, op);
    put_text(definition, "");
    definition.push(3);
    for (const char* parameter : {"name", "number", "tensors"}) {
      put_text(definition, parameter);
      definition.push(0);
    }
    definition.push(flags);
    WordBuffer signature;
    signature.append(std::array{time_ns, static_cast<Word>(role)});
    put_text(signature, "Net");
    put_int(signature, 0);
    signature.push(value_head(Tag::kTensor, TensorType{.flags = TensorType::kHasStorage}.pack()));
    writer.begin(
        definition.words(),
        {.signature = signature.words(), .tensors = tensors, .time_ns = time_ns, .names = names});
  };
  const auto end = [&](Word flags) { writer.end({std::array{flags}, {}, ++time_ns}); };

  begin(kEventNames[0], kOperatorEvent, Role::kMarker);
  end(0);
  begin("c10d::allreduce_", kOperatorCollective, Role::kKernel);
  WordBuffer note;
  note.append(std::array<Word, 5>{0, 0, 1, 1, 1});
  put_text(note, "0");
  note.append(std::array<Word, 4>{1, 0, 2, 1});
  writer.add_note(NoteType::kCollective, note.words());
  end(kResultIsOp);
  begin("aten::view", 0, Role::kKernel);
  end(kResultIsOp | kResultRaised);
  note.clear();
  note.push(0);
  put_text(note, "RuntimeError");
  put_text(note, "bad shape");
  writer.add_note(NoteType::kError, note.words());
  writer.close(CloseReason::kException, 1, 0);
  return read_file(process_prefix(trace.path(), process) + ".0.0.seg");
}

TEST(FuzzTargets, EachQuestionIsAnsweredOnATraceWithNamesEventsErrorsAndCollectives) {
  using std::string_literals::operator""s;
  const std::string magic(kSegmentMagic);
  const std::string files = magic + "S2" + magic + "C\2\0\0\0\0\0\0\0\11\0\0\0\0\0\0\0"s + magic +
                            "XValueError\0a.py\0001\0a.py\0001\0out of data"s;
  constexpr char kComparesRanks = 9;
  const std::string first = segment_with_facts(0);
  for (char question = 0; question < 16; ++question) {
    // The two segments are the two runs of `diff`, or else copies of which one is read.
    const std::string second = question == kComparesRanks ? segment_with_facts(1) : first;
    EXPECT_TRUE(fuzz_trace(std::string(1, question).append(first).append(second).append(files)))
        << int{question};
  }
}

TEST(FuzzTargets, EachQueryIsAnsweredOnTheGoldenSnapshot) {
  std::string snapshot = read_file(TORCHTAP_TESTS_FOLDER "/golden/catalog-v1.snapshot");
  for (int query = 0; query < 10; ++query) EXPECT_TRUE(fuzz_snapshot(snapshot += '\n')) << query;
  EXPECT_FALSE(fuzz_snapshot(snapshot.substr(0, snapshot.size() / 2)));
}

}  // namespace
}  // namespace torchtap::test
