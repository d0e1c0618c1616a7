#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <utility>

#include "base/error.h"
#include "core/model/tensor_lookup.h"
#include "core/output/export/files.h"
#include "core/output/export/tables.h"
#include "core/output/json.h"
#include "core/output/listing_text.h"
#include "core/output/report/report.h"
#include "core/questions/check/check.h"
#include "core/questions/coverage/render_coverage.h"
#include "core/questions/diff/diff.h"
#include "core/questions/nan/nan.h"
#include "core/questions/stats/norms.h"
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

  // Events are read wherever the trace can have them.
  Selection selection() const {
    return {.level = level(), .events = Reader(path).any_recorded(kRecordedProgram)};
  }
};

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
    [](Asked& asked) {
      why_answer(explain_tensor(asked.path, asked.variant, UINT64_MAX, 3, asked.progress));
    },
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
      coverage::Coverage coverage(asked.path, backend, true);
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
      export_tables(listing, drop, drop, asked.progress);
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

// The files that belong to a process, by the letter that their part of an input starts with.
constexpr auto kProcessFiles = std::to_array<std::pair<char, std::string_view>>(
    {{'R', kRankSuffix}, {'S', kSetupSuffix}, {'C', kCompletionsSuffix}, {'X', kExceptionSuffix}});

void write_part(const std::string& directory, size_t number, std::string_view part) {
  const auto* of_process = std::ranges::find_if(
      kProcessFiles, [&](const auto& file) { return part.starts_with(file.first); });
  if (part.starts_with('L')) {
    write_file(directory + "/" + kLedgerName.data(), part.substr(1));
  } else if (part.starts_with('E')) {
    write_file(directory + "/" + std::to_string(number) + kErrorSuffix.data(), part.substr(1));
  } else if (of_process != kProcessFiles.end()) {
    for (const Reader reader(directory); const ProcessSummary& process : reader.processes()) {
      write_file(process_prefix(directory, process.info).append(of_process->second),
                 part.substr(1));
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
