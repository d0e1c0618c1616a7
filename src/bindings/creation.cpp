// Creating a trace, and joining one as a launcher.
#include "format/directory/creation.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "format/marks.h"

namespace nb = nanobind;

namespace torchtap::bindings {

void bind_creation(nb::module_& module) {
  using Late = JobMembership::Late;
  nb::enum_<Late>(module, "Late")
      .value("joins", Late::kJoins)
      .value("joins_unless_forced", Late::kJoinsUnlessForced)
      .value("refused", Late::kRefused);
  module.attr("HEARTBEAT_SECONDS") = kHeartbeatPeriod.count();

  module.def("create_trace", [](const nb::bytes& path, bool force, std::string_view force_option) {
    const std::string directory = to_string(path);
    const nb::gil_scoped_release while_waiting;
    create_trace(directory, force, force_option);
  });
  module.def("launch_into_trace",
             [](const nb::bytes& path, bool force,
                const std::vector<std::tuple<std::string, std::string, Late>>& memberships) {
               std::vector<JobMembership> jobs;
               jobs.reserve(memberships.size());
               for (const auto& [job, place, late] : memberships)
                 jobs.push_back({job, place, late});
               const Launch launch = launch_into_trace(to_string(path), force, jobs);
               return nb::make_tuple(nb::bytes(launch.mark.data(), launch.mark.size()),
                                     launch.joined_ended_run);
             });
  module.def("beat_launcher_mark", [](const nb::bytes& mark, uint64_t beat) {
    beat_launcher_mark(to_string(mark), beat);
  });
  module.def("retire_launcher_mark",
             [](const nb::bytes& mark) { return retire_launcher_mark(to_string(mark)); });
}

}  // namespace torchtap::bindings
