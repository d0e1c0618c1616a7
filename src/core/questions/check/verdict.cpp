#include "core/questions/check/verdict.h"

#include "core/model/module_path.h"
#include "core/model/steps.h"
#include "core/output/text.h"
#include "core/questions/check/checked_call.h"

namespace torchtap::questions::check {

void Verdict::add_name(uint64_t key, Finding& finding, const TensorName& name) {
  if (named_.insert(mix(mix(key, name.model), hash_text(name.owner()))).second)
    finding.add_name(name);
}

std::string name_or(const TensorName* name, std::string_view otherwise) {
  return name != nullptr ? shown_name(shown_path(name->owner())) : std::string(otherwise);
}

std::string ranks_text(const std::vector<int64_t>& ranks) {
  constexpr size_t kMaxRuns = 8;
  Strings parts;
  for (const auto [first, last] : consecutive_runs({ranks.begin(), ranks.end()})) {
    if (parts.size() == kMaxRuns) {
      parts.push_back(concat({"... (", with_commas(ranks.size()), " in all)"}));
      break;
    }
    parts.push_back(std::to_string(first) + (first == last ? "" : "-" + std::to_string(last)));
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(parts, ", ");
}

}  // namespace torchtap::questions::check
