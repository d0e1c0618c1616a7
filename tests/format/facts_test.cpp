// Names, saved tensors, errors and collectives, from the writer to the reader.
#include <gtest/gtest.h>

#include <array>
#include <filesystem>
#include <string>

#include "format/values.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

void write_error_note(Stream& stream, std::string_view type, uint64_t flags = 0) {
  WordBuffer note;
  note.push(flags);
  put_text(note, type);
  put_text(note, "why");
  stream.writer().add_note(NoteType::kError, note.words());
}

TEST(Facts, NamesHoldAcrossSegments) {
  const TemporaryTrace trace;
  const std::array names{
      add_name({Text::intern("a.weight"), TensorKind::kParameter, false, 8, 0, Text::intern("A")}),
      add_name({Text::intern("b.grad"), TensorKind::kGradient, true, 1, 7, Text::intern("B")}),
      NameId{0}};
  Stream stream(trace, 1000);
  for (uint64_t call = 0; call < 600; ++call) {
    stream.argument_name = names[call % 3];
    stream.result_name = names[call % 2];
    stream.chain(call, 1);
  }
  stream.close();
  ASSERT_TRUE(std::filesystem::exists(trace.segment(3)));

  const Reading reading = read_trace(trace);
  ASSERT_EQ(reading.calls.size(), 600);
  const auto text = [](const TensorName* name) {
    return name == nullptr ? ""
                           : std::string(name->owner()) + (name->shard ? " shard of " : " of ") +
                                 name->model_class + std::to_string(name->model);
  };
  const std::array expected{"a.weight of A0", "b shard of B7", ""};
  for (size_t call = 0; call < 600; ++call) {
    EXPECT_EQ(text(reading.calls[call].input_name(0)), expected[call % 3]);
    EXPECT_EQ(text(reading.calls[call].output_name(0)), expected[call % 2]);
  }
}

TEST(Facts, AnErrorBelongsToAllCallsThatItEndsAndToNoOther) {
  const TemporaryTrace trace;
  Stream stream(trace);
  stream.begin("aten::caught", 1);
  stream.end(2, kResultIsOp | kResultRaised);  // C++ code catches this one.
  stream.begin("aten::outer", 1);
  stream.begin("aten::inner", 1);
  stream.end(2, kResultIsOp | kResultRaised);
  stream.end(2, kResultIsOp | kResultRaised);
  write_error_note(stream, "IndexError");
  stream.begin("aten::stopped", 1);
  stream.end(2, kResultIsOp | kResultRaised);
  write_error_note(stream, "Stop", kErrorControlFlow);
  stream.chain(0, 1);
  write_error_note(stream, "Unrelated");
  stream.close();

  std::string found;
  for (const Call& call : read_trace(trace).calls) {
    found += (call.error ? call.error->type : "none") + (call.failed() ? "! " : " ");
  }
  EXPECT_EQ(found, "! IndexError! IndexError! Stop none ");
}

TEST(Facts, ACopyOfASegmentIsLeftOutEvenIfItIsCutShort) {
  const TemporaryTrace trace;
  Stream stream(trace, 10'000);
  stream.chain(0, 2000);
  stream.close();
  const std::vector<std::string> whole = read_trace(trace).lines;
  write_file(trace.path() + "/0 early copy.seg", read_file(trace.segment(1)).substr(0, 6000));
  write_file(trace.path() + "/copy.seg", read_file(trace.segment(0)));

  const Reading reading = read_trace(trace);
  EXPECT_EQ(reading.lines, whole);
  ASSERT_EQ(reading.warnings.size(), 2);
  EXPECT_NE(reading.warnings[1].find("0 early copy.seg' is a copy of"), std::string::npos);
}

}  // namespace
}  // namespace torchtap::test
