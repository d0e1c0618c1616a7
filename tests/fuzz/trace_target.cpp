#include <array>
#include <string>

#include "core/model/tensor_lookup.h"
#include "core/output/export/files.h"
#include "core/output/export/tables.h"
#include "core/output/json.h"
#include "core/output/listing_text.h"
#include "core/output/report/report.h"
#include "core/questions/check/check.h"
#include "core/questions/coverage/render_coverage.h"
#include "core/questions/diff/diff.h"
#include "core/questions/memory/memory.h"
#include "core/questions/nan/nan.h"
#include "core/questions/stats/norms.h"
#include "core/questions/stats/stats.h"
#include "core/questions/why/why.h"
#include "targets.h"
#include "trace_files.h"

namespace torchtap::test {
namespace {

template <typename Append>
void list_with(Asked& asked, Listing& listing, const Append& append) {
  listing.visit(asked.progress, [&](const Entry& entry) {
    std::string out;
    append(out, entry);
    return true;
  });
}

template <auto Write>
void export_file(Asked& asked) {
  Listing listing(asked.path, asked.selection());
  Write(listing, [](std::string_view) {}, asked.progress);
}

void compare(Asked& asked) {
  const auto tolerance = asked.odd() ? std::optional(Tolerance{1e-3, 1e-6}) : std::nullopt;
  Selection selection;
  if (asked.variant % 8 >= 4) selection.start = asked.variant;
  if (asked.variant % 4 >= 2) selection.origin.phase = Phase::kForward;
  diff_answer({RunChoice{asked.path, {}, selection}, RunChoice{asked.other_path, {}, selection}},
              {.tolerance = tolerance, .aligned = asked.variant >= 8}, asked.progress);
}

void explain_by_name(Asked& asked) {
  NameQuery query{asked.odd() ? "0.weight.grad" : "_orig_mod.0.weight"};
  if (asked.variant % 4 >= 2) query.at = uint64_t{2} * asked.variant;
  if (asked.variant >= 12) query.model = "0";
  why_answer(explain_tensor(asked.path, query, 2, asked.progress));
}

void explain_by_number_or_count_memory(Asked& asked) {
  if (asked.variant % 4 == 0 || !Reader(asked.path).any_recorded(kRecordedMemory)) {
    why_answer(explain_tensor(asked.path, asked.variant, UINT64_MAX, 3, asked.progress));
    return;
  }
  memory::MemoryRequest request{.samples = size_t{asked.variant} / 2};
  if (asked.variant % 4 == 3) request.at = asked.variant;
  memory::memory_answer(asked.path, request, asked.odd() ? "line" : "module", asked.progress);
}

void filter_by_name(Asked& asked) {
  Selection selection = asked.selection();
  selection.tensors = {asked.odd() ? "*.grad" : "0.weight"};
  unknown_tensor_pattern({asked.path}, selection.tensors, asked.progress);
  Listing listing(asked.path, selection);
  list_with(asked, listing, append_json);
}

// One for each input, since all together would make the fuzzer ten times as slow.
constexpr std::array<void (*)(Asked&), 16> kQuestions{
    compare,
    [](Asked& asked) {
      asked.variant % 4 < 2 ? check::check_answer(asked.path, {}, asked.progress)
                            : nan_answer(asked.path, asked.odd(), asked.progress);
    },
    explain_by_number_or_count_memory,
    [](Asked& asked) {
      Listing listing(asked.path, asked.selection());
      list_with(asked, listing, append_json);
    },
    [](Asked& asked) {
      Listing listing(asked.path, asked.selection());
      ListingText text({true, true, true, true, true, true, asked.odd(), true, true},
                       &listing.follow_names());
      list_with(asked, listing,
                [&](std::string& out, const Entry& entry) { text.append(out, entry); });
    },
    [](Asked& asked) {
      Selection selection{.patterns = {"*"}, .origin = {.modules = {"*"}}};
      if (asked.odd()) selection.origin = {.apis = {"F.*"}, .files = {"*.py:7"}};
      start_of_tail({asked.path}, selection, 2, asked.progress);
    },
    [](Asked& asked) {
      asked.odd() ? norms_answer(asked.path, {}, asked.variant / 2, asked.progress)
                  : stats_answer(asked.path, {asked.level()}, asked.progress);
    },
    [](Asked& asked) {
      const auto by = static_cast<GroupBy>(1 + asked.variant % 6);
      StatsRequest request{asked.level(), by, true, asked.variant < 12, asked.variant >= 6};
      if (asked.variant % 4 == 0) request.filters = Selection{.start = 1, .stop = 40};
      stats_answer(asked.path, request, asked.progress);
    },
    [](Asked& asked) {
      const auto backend = catalog::Backend::named(golden_catalog(), asked.odd() ? "mps" : "vmap");
      coverage::Paths paths(true);
      coverage::Coverage(asked.path, backend, paths, true).read(SIZE_MAX);
      // The trace itself stands in for that of the stand-in device.
      paths.finish(coverage::read_paths(backend, {asked.path}, Strings(paths.collected().size())));
      coverage::Coverage coverage(asked.path, backend, paths, true);
      coverage.read(SIZE_MAX);
      coverage::coverage_text(coverage, false);
      coverage::coverage_json(coverage, true);
    },
    [](Asked& asked) {
      diff_answer({RunChoice{asked.path, 0}, RunChoice{asked.path, 1}},
                  {.replicas = asked.variant % 2 == 1}, asked.progress);
    },
    export_file<export_perfetto>,
    export_file<export_dot>,
    [](Asked& asked) {
      Listing listing(asked.path, asked.selection());
      const BatchSink drop = [](const Batch&) {};
      const bool has_memory = listing.reader().any_recorded(kRecordedMemory);
      export_tables(listing, drop, drop, has_memory ? drop : BatchSink(), asked.progress);
    },
    [](Asked& asked) {
      // Small limits make it fold, and try again with fewer calls.
      const ReportLimits limits{uint64_t{1} << asked.variant, asked.odd() ? 4000 : SIZE_MAX, {3}};
      ReportScope scope{.setup = asked.variant >= 8};
      if (asked.variant % 4 == 2) scope.filters.origin.phase = Phase::kForward;
      page_data(asked.path, limits, asked.progress, scope);
    },
    explain_by_name,
    filter_by_name,
};

}  // namespace

bool fuzz_trace(std::string_view input) {
  if (input.empty()) return false;
  const auto question = kQuestions[static_cast<uint8_t>(input[0]) % 16];
  return ask_about(input, question == compare, question);
}

}  // namespace torchtap::test
