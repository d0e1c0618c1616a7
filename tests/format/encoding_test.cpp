#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "base/crc32c.h"
#include "base/escape.h"
#include "base/text/numbers.h"
#include "base/varint.h"
#include "core/reader/tensor_text.h"
#include "format/key_table.h"
#include "format/value_reader.h"

namespace torchtap::reader {
namespace {

TEST(Varint, RoundTripsAtEveryLength) {
  for (unsigned bits = 0; bits < 64; ++bits) {
    for (const uint64_t value : {uint64_t{1} << bits, ~uint64_t{0} >> bits}) {
      std::array<uint8_t, kMaxVarintBytes> bytes{};
      ByteReader reader({bytes.data(), put_varint(bytes.data(), zigzag(value))});
      EXPECT_EQ(unzigzag(reader.varint()), value);
      EXPECT_EQ(reader.remaining(), 0);
    }
  }
}

TEST(Varint, RefusesOneThatIsCutOrEndless) {
  const std::vector<uint8_t> bytes(20, 0x80);
  EXPECT_THROW(ByteReader({bytes.data(), 2}).varint(), Damage);
  EXPECT_THROW(ByteReader(bytes).varint(), Damage);
}

TEST(Crc32c, GivesThePublishedCheckValue) {
  const std::array<uint8_t, 9> digits{'1', '2', '3', '4', '5', '6', '7', '8', '9'};
  EXPECT_EQ(crc32c(0, digits), 0xe3069283);
  EXPECT_EQ(crc32c_portable(0, digits), 0xe3069283);
}

TEST(Crc32c, CanBeExtendedFromAnySplit) {
  std::vector<uint8_t> bytes(100);
  for (size_t index = 0; index < bytes.size(); ++index) bytes[index] = mix(index, 1);
  const std::span<const uint8_t> all(bytes);
  for (size_t split = 0; split <= all.size(); ++split) {
    EXPECT_EQ(crc32c(crc32c(0, all.first(split)), all.subspan(split)), crc32c_portable(0, all));
  }
}

TEST(KeyTable, TellsApartKeysThatShareASlot) {
  KeyTable table;
  for (Word key = 0; key < 1000; ++key) EXPECT_EQ(table.add(key), key + 1);
  for (Word key = 0; key < 1000; ++key) EXPECT_EQ(table.find(key), key + 1);
  EXPECT_EQ(table.find(1000), 0);
  table.clear();
  EXPECT_EQ(table.find(1), 0);
}

TEST(ValueReader, RefusesValuesThatClaimMoreThanIsThere) {
  TensorType type;
  type.rank = 9;
  for (const Word head :
       {value_head(Tag::kString, Word{1} << 58), value_head(Tag::kList, 1 << 30),
        value_head(Tag::kTensor, type.pack()), value_head(Tag::kComplex), Word{31}}) {
    const std::array<Word, 2> words{head, 0};
    size_t tensors = 0;
    EXPECT_THROW(ValueReader(words).skip(tensors), Damage);
  }
}

TEST(ValueReader, RefusesListsNestedPastTheLimit) {
  std::vector<Word> words(kMaxValueDepth, value_head(Tag::kList, 1));
  words.push_back(value_head(Tag::kNone));
  size_t tensors = 0;
  EXPECT_EQ(ValueReader(words).skip(tensors).size(), words.size());
  words.insert(words.begin(), value_head(Tag::kList, 1));
  EXPECT_THROW(ValueReader(words).skip(tensors), Damage);
}

TEST(Escape, KeepsControlsAndBrokenUtf8FromTheTerminal) {
  EXPECT_EQ(in_quotes("a\x1b[2J\n"), R"('a\x1b[2J\n')");
  EXPECT_EQ(in_quotes("\xc2\x9b \xff \xe2\x82 \xed\xa0\x80"),
            R"('\x9b \xff \xe2\x82 \xed\xa0\x80')");
  EXPECT_EQ(in_quotes("it's \xc3\xa9"), "\"it's \xc3\xa9\"");
}

TEST(Escape, GivesValidJsonForAnyBytes) {
  std::string out;
  append_json_string(out, "\"\\\n\xff\xc3\xa9");
  EXPECT_EQ(out, "\"\\\"\\\\\\u000a\\ufffd\xc3\xa9\"");
}

TEST(Numbers, DurationsHaveThreeDigits) {
  EXPECT_EQ(format_duration(0), "0ns");
  EXPECT_EQ(format_duration(999), "999ns");
  EXPECT_EQ(format_duration(1234), "1.23us");
  EXPECT_EQ(format_duration(99'960), "100us");
  EXPECT_EQ(format_duration(999'600), "1.00ms");
  EXPECT_EQ(format_duration(4'000'000'000'000), "4000s");
}

TEST(TensorText, KeepsTheNameOfADtypeWithoutAShortOne) {
  EXPECT_EQ(short_dtype("float8_e4m3fn"), "f8e4m3fn");
  EXPECT_EQ(short_dtype("quint8"), "quint8");
}

}  // namespace
}  // namespace torchtap::reader
