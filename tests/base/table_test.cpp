#include "base/text/table.h"

#include <gtest/gtest.h>

namespace torchtap::base {
namespace {

using TableLines = std::vector<std::string>;

TEST(Table, AlignsColumnsTwoSpacesApartWithNoTrailingSpaces) {
  EXPECT_EQ(format_table({{"op", "calls", "note"}, {"addmm", "7", ""}, {"t", "1,000,000", "x"}},
                         {.right_aligned = {1}}),
            (TableLines{"op         calls  note", "addmm          7", "t      1,000,000  x"}));
}

TEST(Table, CountsWidthInCodePoints) {
  EXPECT_EQ(format_table({{"größe", "a"}, {"size", "b"}}), (TableLines{"größe  a", "size   b"}));
}

TEST(Table, AcceptsEmptyAndUnevenRows) {
  EXPECT_TRUE(format_table({}).empty());
  EXPECT_EQ(format_table({{"a"}, {}, {"bb", "c"}}, {.right_aligned = {0, 9}}),
            (TableLines{" a", "", "bb  c"}));
}

TEST(Table, AnOverlongCellShiftsOnlyItsOwnRow) {
  EXPECT_EQ(format_table({{"a", "x"}, {"overlong", "y"}}, {.max_column_width = 3}),
            (TableLines{"a    x", "overlong  y"}));
}

TEST(Table, PaintTakesNoWidth) {
  const auto paint = [](const std::string& cell) { return cell == "a" ? "<a>" : cell; };
  EXPECT_EQ(format_table({{"a", "x"}, {"bb", "y"}}, {.paint = paint}),
            (TableLines{"<a>   x", "bb  y"}));
}

}  // namespace
}  // namespace torchtap::base
