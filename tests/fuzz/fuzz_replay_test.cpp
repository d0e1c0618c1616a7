// The fuzzers' targets on fixed inputs. The sanitizers are the judges of how they are read.
#include <gtest/gtest.h>

#include "fuzz/targets.h"
#include "support/trace_builder.h"

namespace torchtap::test {
namespace {

TEST(FuzzTargets, EachQuestionIsAnsweredOnTheGoldenTrace) {
  const std::string segment =
      read_file(TORCHTAP_TESTS_FOLDER "/golden/v1.ttap/8183-eaf8b28c.0.0.seg");
  int answered = 0;
  for (char question = 0; question < 14; ++question) {
    answered += fuzz_trace(std::string(1, question).append(segment).append(segment)) ? 1 : 0;
  }
  EXPECT_EQ(answered, 13) << "all but the comparison of ranks, as it has none";
}

TEST(FuzzTargets, EachQueryIsAnsweredOnTheGoldenSnapshot) {
  std::string snapshot = read_file(TORCHTAP_TESTS_FOLDER "/golden/catalog-v1.snapshot");
  for (int query = 0; query < 10; ++query) EXPECT_TRUE(fuzz_snapshot(snapshot += '\n')) << query;
  EXPECT_FALSE(fuzz_snapshot(snapshot.substr(0, snapshot.size() / 2)));
}

}  // namespace
}  // namespace torchtap::test
