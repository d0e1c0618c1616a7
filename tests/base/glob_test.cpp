#include "base/glob.h"

#include <gtest/gtest.h>

namespace torchtap::base {
namespace {

TEST(ModuleGlob, MatchesAPathAModuleAroundItOrItsClass) {
  for (const char* pattern : {"layers.3.mlp.up", "layers.3", "layers.*.mlp", "Linear", "*near"}) {
    EXPECT_TRUE(module_matches(pattern, "layers.3.mlp.up", "Linear")) << pattern;
  }
  for (const char* pattern : {"", "layer", "mlp", "layers.30", "layers.3.mlp.up.x"}) {
    EXPECT_FALSE(module_matches(pattern, "layers.3.mlp.up", "Linear")) << pattern;
  }
  EXPECT_FALSE(module_matches("Linear", "layers.3.mlp.up", std::nullopt));
}

TEST(ModuleGlob, ANameWithBracketsMatchesItself) {
  EXPECT_TRUE(module_matches("heads[0]", "heads[0].proj", "Linear"));
  EXPECT_TRUE(module_matches("heads[0]", "heads0.proj", "Linear"));
}

}  // namespace
}  // namespace torchtap::base
