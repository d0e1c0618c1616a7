#include "core/output/report/report.h"

#include <algorithm>
#include <optional>

#include "core/model/listing.h"
#include "core/output/report/folding.h"
#include "core/output/report/ranges.h"
#include "core/output/report/rows.h"
#include "core/output/report/survey.h"

namespace torchtap::output {
namespace {

// Visits the calls that the survey has seen. A trace that is being written has more by now.
template <typename Visit>
void visit_surveyed(const std::string& path, const Survey& survey, Progress& progress,
                    const Visit& visit) {
  Listing(path, {.stop = survey.calls()}).visit(progress, visit);
}

}  // namespace

std::string page_data(const std::string& path, const ReportLimits& limits, Progress& progress) {
  progress.begin_pass(0, 0.25);
  Survey survey(path, progress);

  for (uint64_t max_calls = limits.max_calls;;) {
    Folding folding(survey, max_calls, limits.pinned);
    Ranges ranges(survey);
    progress.begin_pass(0.25, 0.5);
    visit_surveyed(path, survey, progress, [&](const Entry& entry) {
      const CallSite site = survey.call_site_of(*entry.call);
      ranges.add(*entry.call, site, folding.add(entry, site));
      return true;
    });

    std::string out;
    JsonWriter json(out);
    json.open('{');
    survey.write(json);
    json.key("ranges");
    survey.has_values() ? ranges.write(json) : json.null();

    Rows rows(survey, folding.finish());
    const auto fits = [&] {
      return max_calls == 0 || out.size() + rows.bytes() <= limits.max_bytes;
    };
    progress.begin_pass(0.5, 1);
    visit_surveyed(path, survey, progress, [&](const Entry& entry) {
      rows.add(entry);
      return fits();
    });
    if (fits()) {
      rows.write(json);
      json.close('}');
      return out;
    }
    // The calls are larger than most, or too many were asked for.
    max_calls = std::min(max_calls, rows.listed()) * 3 / 4;
  }
}

}  // namespace torchtap::output
