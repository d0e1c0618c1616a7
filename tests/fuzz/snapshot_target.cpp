#include <array>

#include "core/catalog/api_list.h"
#include "core/catalog/diff.h"
#include "core/catalog/error.h"
#include "core/catalog/list_reader.h"
#include "core/catalog/render_ops.h"
#include "support/trace_builder.h"
#include "targets.h"

namespace torchtap::test {
namespace {

using catalog::Backend;
using catalog::Catalog;
using catalog::Rows;

void render_in(const Catalog& found, const char* format) {
  const Rows rows(found, {});
  render_rows(rows, format, false);
  render_totals(rows, format, false);
}

void judge_all(const Catalog& found, const Backend& backend) {
  backend.describe();
  for (const catalog::Op& op : found.ops()) {
    for (const char* layout : {"", "Sparse"}) backend.judge(op.name, op.schema.overload, layout);
  }
  render_rows(Rows(found, {.lacking = &backend, .unique = true}), "csv", false);
}

// One for each input, since all together would make the fuzzer ten times as slow.
constexpr std::array<void (*)(const Catalog&), 10> kQueries{
    [](const Catalog& found) { render_in(found, "table"); },
    [](const Catalog& found) { render_in(found, "json"); },
    [](const Catalog& found) { render_in(found, "csv"); },
    [](const Catalog& found) {
      render_rows(Rows(found, {.patterns = {"*add*", "nosuch"}}), "detail", true);
    },
    [](const Catalog& found) { render_functorch(Rows(found, {}, true)); },
    [](const Catalog& found) {
      render_diff(Rows(golden_catalog(), {}), Rows(found, {}), "table", true);
    },
    [](const Catalog& found) { judge_all(found, Backend::built_into(found)); },
    [](const Catalog& found) {
      for (const char* name : {"vmap", "meta", "mps"})
        judge_all(found, Backend::named(found, name));
    },
    [](const Catalog& found) {
      const auto items = read_list(found, "list", "add.Tensor\naten.mm f32\nnosuch\n");
      const Backend listed = Backend::listed(found, {found, "list", items, false}, true);
      listed.warnings();
      judge_all(found, listed);
    },
    [](const Catalog& found) {
      const catalog::ApiList names(found);
      names.yaml();
      names.json();
      names.diff(catalog::ApiList(golden_catalog()), "yaml");
    },
};

}  // namespace

const Catalog& golden_catalog() {
  static const Catalog golden(
      catalog::parse_snapshot(read_file(TORCHTAP_TESTS_FOLDER "/golden/catalog-v1.snapshot"),
                              "golden"),
      "golden");
  return golden;
}

bool fuzz_snapshot(std::string_view input) {
  const std::string text =
      catalog::looks_like_snapshot(input) ? std::string(input) : catalog::frame_snapshot(input);
  try {
    const Catalog found(catalog::parse_snapshot(text, "input"), "input");
    kQueries[input.size() % kQueries.size()](found);
  } catch (const catalog::CatalogError&) {
    return false;
  }
  return true;
}

}  // namespace torchtap::test
