// The last pass of a report: a row for each listed call, and one for each stretch of the others.
// python/torchtap/_output/page/run.js reads what this writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/model/named_memory.h"
#include "core/model/producers.h"
#include "core/output/report/folding.h"
#include "core/output/report/infinities.h"
#include "core/output/report/json_table.h"
#include "core/output/report/survey.h"

namespace torchtap::output {

class Rows {
 public:
  Rows(Survey& survey, const Infinities& infinities,
       std::map<uint64_t, std::vector<Stretch>> stretches);

  // Takes each entry. `chosen` tells whether it passes the filters.
  void add(const Entry& entry, bool chosen);

  uint64_t listed() const { return unlisted_uses_.size(); }
  // Roughly the size of what write() will write.
  size_t bytes() const { return row_bytes_ + sites_.bytes() + forms_.bytes() + texts_.bytes(); }

  // Writes its fields into the open object.
  void write(JsonWriter& json) const;

 private:
  struct Process {
    std::vector<Stretch> stretches;
    size_t stretch = 0;
    uint64_t calls = 0;
    uint64_t first_index = 0;  // Of the stretch.
    std::string rows;
  };

  void write_call(JsonWriter& json, const Entry& entry, const CallSite& site,
                  const std::vector<CallTensor>& inputs,
                  const std::vector<Producers::OfInput>& producers);
  void write_tensor(JsonWriter& json, const Call& call, const CallTensor& tensor, uint64_t number,
                    const TensorValues* values);
  void write_results(JsonWriter& json, const Entry& entry, const std::vector<CallTensor>& inputs,
                     const CallSummaries& summaries);
  void write_facts(JsonWriter& json, const Entry& entry);
  uint32_t site_index(const Call& call, const CallSite& site);
  uint32_t form_index(const Call& call);
  static void write_gap(JsonWriter& json, const Process& process, uint64_t last_index);
  void count_uses(const std::vector<Producers::OfInput>& producers);

  Survey& survey_;
  const Infinities& infinities_;
  std::map<uint64_t, Process> processes_;
  Producers producers_;
  NamedMemory named_;
  // For each listed call, how many calls that are not listed use its results.
  std::unordered_map<uint64_t, uint64_t> unlisted_uses_;
  JsonTable sites_;
  JsonTable forms_;
  JsonTable texts_;
  size_t row_bytes_ = 0;
};

}  // namespace torchtap::output
