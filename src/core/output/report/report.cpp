#include "core/output/report/report.h"

#include <algorithm>
#include <optional>

#include "core/output/report/folding.h"
#include "core/output/report/infinities.h"
#include "core/output/report/ranges.h"
#include "core/output/report/rows.h"
#include "core/output/report/survey.h"

namespace torchtap::output {

std::string page_data(const std::string& path, const ReportLimits& limits, Progress& progress,
                      const ReportScope& scope) {
  progress.begin_pass(0, 0.25);
  Survey survey(path, scope, progress);
  // Visits the calls that the survey has seen. A trace that is being written has more by now.
  Infinities infinities;
  const auto visit_surveyed = [&](const auto& visit) {
    infinities = Infinities();
    visit_all(path, scope.filters, survey.end_index(), progress,
              [&](const Entry& entry, bool chosen) {
                infinities.add(*entry.call);
                return visit(entry, chosen);
              });
  };

  for (uint64_t max_calls = limits.max_calls;;) {
    Folding folding(survey, max_calls, limits.pinned);
    Ranges ranges(survey);
    progress.begin_pass(0.25, 0.5);
    visit_surveyed([&](const Entry& entry, bool chosen) {
      if (!chosen) return true;
      const Call& call = *entry.call;
      const CallSite site = survey.call_site_of(call);
      const uint64_t position = folding.add(entry, site);
      if (scope.setup || !call.setup) ranges.add(call, site, position, infinities);
      return true;
    });

    std::string out;
    JsonWriter json(out);
    json.open('{');
    survey.write(json);
    json.key("ranges");
    survey.has_values() ? ranges.write(json) : json.null();

    Rows rows(survey, infinities, folding.finish());
    const auto fits = [&] {
      return max_calls == 0 || out.size() + rows.bytes() <= limits.max_bytes;
    };
    progress.begin_pass(0.5, 1);
    visit_surveyed([&](const Entry& entry, bool chosen) {
      rows.add(entry, chosen);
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
