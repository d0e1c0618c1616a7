#include "core/catalog/snapshot.h"

#include <charconv>
#include <optional>
#include <utility>

#include "core/catalog/error.h"

namespace torchtap::catalog {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr size_t kMaxLineBytes = size_t{64} << 10;
constexpr size_t kMaxRecords = 500'000;
constexpr size_t kMaxKeys = 1'000;

std::optional<size_t> parse_number(std::string_view text) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

class SnapshotParser {
 public:
  SnapshotParser(std::string_view text, std::string_view source) : rest_(text), source_(source) {
    if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
  }

  Snapshot parse() {
    check_version(next_line());
    for (size_t records = 0; !rest_.empty();) {
      const std::string_view line = next_line();
      if (line.empty()) continue;
      fields_.clear();
      for (const std::string_view field : split(line, '\t')) fields_.push_back(printable(field));
      if (fields_[0] == "end") return finish(records);
      if (++records > kMaxRecords) fail("there are over " + counted(kMaxRecords, "record"));
      read_record();
    }
    fail("the file is truncated");
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const {
    throw CatalogError(concat({"the snapshot ", source_, " is damaged at line ",
                               std::to_string(line_), ": ", cause, kSaveAgain}));
  }

  std::string_view next_line() {
    const size_t end = std::min(rest_.find('\n'), rest_.size());
    std::string_view line = rest_.substr(0, end);
    rest_.remove_prefix(std::min(end + 1, rest_.size()));
    ++line_;
    if (line.size() > kMaxLineBytes) fail("the line is over 64 KiB long");
    if (line.ends_with('\r')) line.remove_suffix(1);
    return line;
  }

  void check_version(std::string_view line) const {
    const std::optional<size_t> version = parse_number(trim(line.substr(kSnapshotMagic.size())));
    if (!version || *version == 0) fail("the header has no version");
    if (*version > kSnapshotVersion) {
      throw CatalogError(concat({"the snapshot ", source_, " has format version ",
                                 std::to_string(*version), ", and this torchtap reads up to ",
                                 std::to_string(kSnapshotVersion), "; upgrade torchtap"}));
    }
  }

  // An editor may have stripped the tabs before empty trailing fields.
  std::string field(size_t index) const { return index < fields_.size() ? fields_[index] : ""; }
  Strings items(size_t index) const { return split_copy(field(index), ','); }
  std::string required_field(size_t index) const {
    if (field(index).empty()) fail(concat({"a field of the `", fields_[0], "` record is empty"}));
    return fields_[index];
  }

  void read_record() {
    const std::string& type = fields_[0];
    if (type == "op") {
      read_op();
    } else if (type == "native") {
      snapshot_.natives.push_back({required_field(1), items(2), field(3), items(4)});
    } else if (type == "trait") {
      snapshot_.traits.push_back({required_field(1), required_field(2)});
    } else if (type == "function") {
      snapshot_.functions.push_back(
          {required_field(1), required_field(2), field(3) == "wrap", items(4)});
    } else if (type == "key") {
      if (!snapshot_.ops.empty()) fail("a `key` record comes after an `op` record");
      if (snapshot_.keys.size() == kMaxKeys) fail("there are over " + counted(kMaxKeys, "key"));
      snapshot_.keys.push_back({required_field(1), field(2), field(3) == "fallback"});
    } else if (type == "torch") {
      snapshot_.torch_version = required_field(1);
      snapshot_.private_backend = field(2);
    }
  }

  void read_op() {
    std::optional<Schema> schema = Schema::parse(field(1));
    if (!schema) fail(quoted(field(1)) + " is not a valid schema");
    OpFacts op{std::move(*schema), field(2), items(3), {}};
    if (op.table.size() != snapshot_.keys.size() ||
        op.table.find_first_not_of("oeifOEIF-") != std::string::npos) {
      fail("the dispatch table does not have one valid letter for each key");
    }
    sort_unique(op.tags);
    for (const std::string& item : items(4)) {
      Strings parts = split_copy(item, ':');
      parts.resize(3);
      if (parts[0].empty()) fail("a kernel has no key");
      op.registered.push_back({parts[0], parts[1], parts[2] == "boxed"});
    }
    snapshot_.ops.push_back(std::move(op));
  }

  Snapshot finish(size_t records) {
    if (parse_number(field(1)) != records) {
      fail(concat({"it has ", counted(records, "record"), ", and should have ", quoted(field(1))}));
    }
    if (!trim(rest_, " \t\r\n").empty()) fail("there is text after the `end` record");
    if (snapshot_.torch_version.empty()) fail("the `torch` record is missing");
    return std::move(snapshot_);
  }

  std::string_view rest_;
  std::string_view source_;
  size_t line_ = 0;
  Strings fields_;
  Snapshot snapshot_;
};

}  // namespace

bool looks_like_snapshot(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return text.starts_with(kSnapshotMagic);
}

Snapshot parse_snapshot(std::string_view text, std::string_view source) {
  if (!looks_like_snapshot(text)) {
    throw CatalogError(
        concat({source, " is not a catalog snapshot; save one with `torchtap ops --save FILE`"}));
  }
  return SnapshotParser(text, source).parse();
}

std::string frame_snapshot(std::string_view records) {
  const auto count = std::count(records.begin(), records.end(), '\n');
  return concat({kSnapshotMagic, " ", std::to_string(kSnapshotVersion), "\n", records, "end\t",
                 std::to_string(count), "\n"});
}

}  // namespace torchtap::catalog
