#include <filesystem>

#include "../../../examples/cpp/logging_tensor.h"
#include "support.h"

namespace torchtap::testing {
namespace {

// test_intercept_cpp.py reads the trace that this leaves.
TEST(Recorder, RecordsStepsModesAndWrappersAndReplacesATraceOnlyIfForced) {
  const at::Tensor x = ramp({2});
  {
    const Recorder first("gtest.ttap", {.force = true});
  }
  EXPECT_TRUE(fails_with([] { const Recorder again("gtest.ttap"); }, "RecorderOptions::force"));
  EXPECT_TRUE(fails_with([] { const Recorder tiny("tiny.ttap", {.max_bytes = 5}); }, "at least"));
  EXPECT_FALSE(std::filesystem::exists("tiny.ttap"));

  const at::Tensor wrapped = wrap<LoggingTensor>(x, std::make_shared<Names>());
  const ModeScope scope(make_mode(then_add(10), {.ops = {"aten::neg"}}));
  const Recorder recorder("gtest.ttap", {.force = true, .values = true});
  x.neg();
  Recorder::step();
  wrapped.sin();
}

}  // namespace
}  // namespace torchtap::testing
