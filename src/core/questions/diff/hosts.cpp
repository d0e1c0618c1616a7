#include "core/questions/diff/hosts.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/model/call_tensors.h"
#include "core/reader/reader.h"

namespace torchtap::questions {
namespace {

// The difference with the lowest standing came first.
struct Standing {
  bool unplaced = true;  // Run B has no call for it, or lacks a whole thread.
  bool received = false;
  uint64_t position = 0;

  auto operator<=>(const Standing&) const = default;
};

std::optional<CallKey> call_in_run_b(const Difference& difference) {
  if (difference.time_ns == UINT64_MAX) return std::nullopt;
  if (difference.pair[1]) return difference.pair[1];
  return difference.first.run == 1 ? std::optional(difference.first.key) : std::nullopt;
}

bool touches_any(const Call& call, const std::vector<uint64_t>& storages) {
  const auto is_listed = [&](const TensorRef& tensor) {
    return std::ranges::binary_search(storages, storage_key(call, tensor));
  };
  return std::ranges::any_of(call.inputs, is_listed) ||
         std::ranges::any_of(call.outputs, is_listed);
}

}  // namespace

size_t first_among_hosts(std::span<const Difference* const> differences, const std::string& path,
                         Progress& progress) {
  if (differences.size() == 1) return 0;
  std::map<CallKey, size_t> by_call;
  std::map<uint64_t, size_t> by_process;
  for (size_t index = 0; index < differences.size(); ++index) {
    if (const auto key = call_in_run_b(*differences[index])) by_call[*key] = index;
    by_process[differences[index]->process] = index;
  }

  std::vector<Standing> standings(differences.size());
  Reader reader(path);
  for (uint64_t position = 0; !by_call.empty(); ++position) {
    const Call* call = reader.next();
    if (call == nullptr) break;
    progress.tick(reader);
    const bool collective = is(*call, Trait::kCollective);
    if (const auto found = by_call.find(call->key); found != by_call.end()) {
      const Difference& difference = *differences[found->second];
      Standing& standing = standings[found->second];
      const bool carries = collective || runs_on_collective_thread(*call);
      const bool own = difference.kind != DifferenceKind::kInputs || !difference.causes.empty();
      standing = {false, !own && (standing.received || carries), position};
      by_call.erase(found);
    } else if (const auto own =
                   collective ? by_process.find(call->process_key()) : by_process.end();
               own != by_process.end() && standings[own->second].unplaced &&
               touches_any(*call, differences[own->second]->input_storages)) {
      standings[own->second].received = true;
    }
  }
  return static_cast<size_t>(std::ranges::min_element(standings) - standings.begin());
}

}  // namespace torchtap::questions
