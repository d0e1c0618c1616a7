// The first pass of a report: totals by module, operator and phase, and the loops of each process.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "base/text/json_writer.h"
#include "core/model/steps.h"
#include "core/output/report/pass.h"
#include "core/reader/call.h"
#include "core/reader/progress.h"
#include "core/reader/signature_cache.h"

namespace torchtap::output {

// The operator, module, line and phase of a call, which its repetitions share.
struct CallSite {
  uint64_t hash = 0;  // Never 0.
  uint32_t module = 0;
  uint32_t op = 0;
};

struct ProcessSurvey {
  ProcessInfo info;
  uint64_t first_index = 0;
  uint64_t calls = 0;
  uint64_t setup_calls = 0;  // Among `calls`.
  // The site whose calls mark the passes through its main loop, or 0 if it has none. A loop is
  // a set of sites of the forward phase that are called equally often, and this is its first.
  uint64_t anchor = 0;
  uint64_t passes = 0;
};

// The page's time axis: optimizer steps if it has some, and otherwise passes of its loop.
struct Axis {
  bool passes = false;
  uint64_t first = 0;
  uint64_t last = 0;
  std::vector<uint64_t> steps;  // Those that have calls, in ascending order. Empty for passes.

  // The places on the axis are numbered from 0, without the steps that were not recorded.
  uint64_t places() const { return steps.empty() ? last - first + 1 : steps.size(); }
  uint64_t position_at(uint64_t place) const {
    return steps.empty() ? first + place : steps[place];
  }
  uint64_t place_of(uint64_t position) const {
    const uint64_t place = steps.empty()
                               ? position - first
                               : std::ranges::lower_bound(steps, position) - steps.begin();
    return std::min(place, places() - 1);
  }
};

class Survey {
 public:
  Survey(const std::string& path, const ReportScope& scope, Progress& progress);

  const CallSite& call_site_of(const Call& call) { return known(call).site; }
  uint64_t flops_of(const Call& call);

  uint32_t op_of(const Operator& op);

  uint64_t calls() const { return calls_; }  // That pass the filters.
  uint64_t end_index() const { return end_index_; }
  bool has_values() const { return has_values_; }
  const Axis& axis() const { return axis_; }
  const std::map<uint64_t, ProcessSurvey>& processes() const { return processes_; }
  // How many pairs of a module and a phase have calls.
  size_t module_phases() const;

  // Writes its fields into the open object.
  void write(JsonWriter& json) const;

 private:
  struct Totals {
    uint64_t calls = 0;
    uint64_t self_ns = 0;
    double flops = 0;  // A long run passes 2^64.
  };
  struct Module {
    int64_t parent = -1;
    std::string name;
    std::string kind;  // Its class, if it has been called.
  };
  struct Known {
    CallSite site;
    Totals* totals = nullptr;
  };
  struct Repeats {
    uint64_t process = 0;
    uint64_t site = 0;
    uint64_t first_index = 0;
    uint64_t calls = 0;
    bool in_module = false;
    bool only_in_setup = false;
  };

  const Known& known(const Call& call);
  Known describe(const Call& call);
  uint32_t module_of(const Origin& origin);
  uint32_t child_of(int64_t parent, std::string_view name);
  void count_repeat(const Call& call, const CallSite& site, uint64_t index);
  void find_loops();
  void choose_axis(const RecordedSteps& recorded, const std::set<uint64_t>& chosen, bool windows);

  std::vector<Module> modules_;
  std::map<std::pair<int64_t, std::string>, uint32_t> children_;
  std::vector<std::string> ops_;
  std::unordered_map<std::string, uint32_t> op_numbers_;
  std::map<std::tuple<uint32_t, Phase, uint32_t>, Totals> totals_;  // By module, phase and op.
  std::unordered_map<uint64_t, Repeats> repeats_;
  std::map<uint64_t, ProcessSurvey> processes_;
  SignatureCache<Known> known_;
  SignatureCache<uint64_t> flops_;

  uint64_t calls_ = 0;
  uint64_t end_index_ = 0;
  uint64_t end_ns_ = 0;
  Axis axis_;
  bool has_values_ = false;
  std::string torch_version_;
  std::vector<std::string> warnings_;
};

}  // namespace torchtap::output
