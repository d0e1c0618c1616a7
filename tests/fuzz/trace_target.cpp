#include <array>
#include <filesystem>

#include "base/error.h"
#include "core/output/export/files.h"
#include "core/output/export/tables.h"
#include "core/output/json.h"
#include "core/output/listing_text.h"
#include "core/output/report/report.h"
#include "core/questions/coverage/render_coverage.h"
#include "core/questions/diff/diff.h"
#include "core/questions/nan/nan.h"
#include "core/questions/stats/stats.h"
#include "core/questions/why/why.h"
#include "format/file_names.h"
#include "support/trace_builder.h"
#include "targets.h"

namespace torchtap::test {
namespace {

constexpr char kSegmentNoteHead = static_cast<char>(RecordKind::kNote);

struct Asked {
  std::string path;
  std::string other_path;
  uint8_t variant = 0;
  Progress progress;

  Level level() const { return static_cast<Level>(variant % 3); }
  bool odd() const { return variant % 2 != 0; }
};

template <typename Append>
void list_with(Asked& asked, const Selection& selection, const Append& append) {
  Listing(asked.path, selection).visit(asked.progress, [&](const Entry& entry) {
    std::string out;
    append(out, entry);
    return true;
  });
}

template <auto Write>
void export_file(Asked& asked) {
  Listing listing(asked.path, {.level = asked.level()});
  Write(listing, [](std::string_view) {}, asked.progress);
}

void compare(Asked& asked) {
  const auto tolerance = asked.odd() ? std::optional(Tolerance{1e-3, 1e-6}) : std::nullopt;
  diff_answer({RunChoice{asked.path, {}}, RunChoice{asked.other_path, {}}}, tolerance,
              asked.variant >= 8, asked.progress);
}

// One for each input, since all together would make the fuzzer ten times as slow.
constexpr std::array<void (*)(Asked&), 14> kQuestions{
    compare,
    [](Asked& asked) { nan_answer(asked.path, asked.odd(), asked.progress); },
    [](Asked& asked) {
      why_answer(explain_tensor(asked.path, asked.variant, UINT64_MAX, 3, asked.progress));
    },
    [](Asked& asked) { list_with(asked, {.level = asked.level()}, append_json); },
    [](Asked& asked) {
      ListingText text({true, true, true, true, true, true, true, true});
      list_with(asked, {.level = asked.level()},
                [&](std::string& out, const Entry& entry) { text.append(out, entry); });
    },
    [](Asked& asked) {
      Selection selection{.patterns = {"*"}, .origin = {.modules = {"*"}}};
      if (asked.odd()) selection.origin = {.apis = {"F.*"}, .files = {"*.py:7"}};
      start_of_tail({asked.path}, selection, 2, asked.progress);
    },
    [](Asked& asked) { stats_answer(asked.path, {asked.level()}, asked.progress); },
    [](Asked& asked) {
      const auto by = static_cast<GroupBy>(1 + asked.variant % 4);
      stats_answer(asked.path, {asked.level(), by, true}, asked.progress);
    },
    [](Asked& asked) {
      const auto backend = catalog::Backend::named(golden_catalog(), asked.odd() ? "mps" : "vmap");
      coverage::Coverage coverage(asked.path, backend, true);
      coverage.read(SIZE_MAX);
      coverage::coverage_text(coverage, false);
      coverage::coverage_json(coverage, true);
    },
    [](Asked& asked) {
      diff_answer({RunChoice{asked.path, 0}, RunChoice{asked.path, 1}}, {}, false, asked.progress);
    },
    export_file<export_perfetto>,
    export_file<export_dot>,
    [](Asked& asked) {
      Listing listing(asked.path, {.level = asked.level()});
      const BatchSink drop = [](const Batch&) {};
      export_tables(listing, drop, drop, asked.progress);
    },
    [](Asked& asked) {
      // Small limits make it fold, and try again with fewer calls.
      const ReportLimits limits{uint64_t{1} << asked.variant, asked.odd() ? 4000 : SIZE_MAX, {3}};
      page_data(asked.path, limits, asked.progress);
    },
};

void write_part(const std::string& directory, size_t number, std::string_view part) {
  if (part.starts_with('L')) {
    write_file(directory + "/" + kLedgerName.data(), part.substr(1));
  } else if (part.starts_with('E')) {
    write_file(directory + "/" + std::to_string(number) + kErrorSuffix.data(), part.substr(1));
  } else if (part.starts_with('R')) {
    for (const Reader reader(directory); const ProcessSummary& process : reader.processes()) {
      write_file(process_prefix(directory, process.info).append(kRankSuffix), part.substr(1));
    }
  } else {
    write_file(directory + "/" + std::to_string(number) + kSegmentSuffix.data(),
               part.starts_with(kSegmentNoteHead) ? segment_of(part)
                                                  : std::string(kSegmentMagic).append(part));
  }
}

}  // namespace

bool fuzz_trace(std::string_view input) {
  if (input.empty()) return false;
  const auto choice = static_cast<uint8_t>(input[0]);
  const auto question = kQuestions[choice % 16 % kQuestions.size()];
  const std::array<TemporaryTrace, 2> traces;
  try {
    size_t number = 0;
    for (size_t start = input.find(kSegmentMagic); start != std::string_view::npos; ++number) {
      input.remove_prefix(start + kSegmentMagic.size());
      start = input.find(kSegmentMagic);
      write_part(traces[question == compare ? number % 2 : 0].path(), number,
                 input.substr(0, start));
    }
    Asked asked{traces[0].path(), traces[1].path(), static_cast<uint8_t>(choice / 16), Progress()};
    question(asked);
  } catch (const TraceError&) {
    return false;
  }
  return true;
}

}  // namespace torchtap::test
