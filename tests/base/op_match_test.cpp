#include "base/op_match.h"

#include <gtest/gtest.h>

namespace torchtap::base {
namespace {

TEST(OpName, EveryFormOfANameParsesAlike) {
  for (const TwoWords reading : {TwoWords::kNamespaceAndName, TwoWords::kNameAndOverload}) {
    for (const char* text : {"aten::add.Tensor", "aten.add.Tensor", "torch.ops.aten.add.Tensor",
                             "torch.ops.aten::add.Tensor"}) {
      const OpName parsed = parse_op_name(text, reading);
      EXPECT_EQ(parsed.name, "aten::add") << text;
      EXPECT_EQ(parsed.overload, "Tensor") << text;
    }
    for (const char* text : {"mm", "aten::mm", "aten::mm.", "torch.ops.aten.mm", "torch.ops.mm"}) {
      EXPECT_EQ(parse_op_name(text, reading).text(), "aten::mm") << text;
    }
  }
}

TEST(OpName, TheCallerChoosesHowTwoWordsAreRead) {
  EXPECT_EQ(parse_op_name("mylib.scale").text(), "mylib::scale");
  EXPECT_EQ(parse_op_name("add.Tensor", TwoWords::kNameAndOverload).text(), "aten::add.Tensor");
}

TEST(OpName, KeepsAnExplicitDefaultOverload) {
  const OpName parsed = parse_op_name("c10d.allreduce_.default");
  EXPECT_EQ(parsed.space(), "c10d");
  EXPECT_EQ(parsed.base_name(), "allreduce_");
  EXPECT_EQ(parsed.overload, "default");
}

TEST(OpName, MalformedTextParsesToANameThatNoOperatorHas) {
  EXPECT_EQ(parse_op_name("").text(), "aten::");
  EXPECT_EQ(parse_op_name("::").text(), "::");
  EXPECT_EQ(parse_op_name(".").base_name(), "");
  EXPECT_EQ(parse_op_name("a.b.c.d").overload, "c.d");
}

TEST(OpMatches, AcceptsEveryFormOfANameAndWildcards) {
  for (const char* pattern : {"add", "add.Tensor", "aten::add", "aten.add", "aten.add.Tensor",
                              "torch.ops.aten.add.Tensor", "aten::*", "a?d", "*.Tensor"}) {
    EXPECT_TRUE(op_matches(pattern, "aten::add", "Tensor")) << pattern;
  }
  for (const char* pattern : {"", "ad", "add_", "add.out", "prims::add", "Tensor", "*Tensor*"}) {
    EXPECT_FALSE(op_matches(pattern, "aten::add", "Tensor")) << pattern;
  }
}

TEST(OpMatches, AnEmptyOverloadIsTheDefault) {
  EXPECT_TRUE(op_matches("scale.default", "mylib::scale", ""));
  EXPECT_FALSE(op_matches("*default*", "mylib::scale", ""));
}

}  // namespace
}  // namespace torchtap::base
