// Only inline and virtual functions are called, because a torch built without torch.distributed has
// these headers but none of their symbols.
#include "adapter/distributed/process_group.h"

#include <numeric>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "adapter/compat/expose.h"
#include "adapter/compat/torch_names.h"

namespace torchtap::adapter {
namespace exposed {

TORCHTAP_EXPOSE(Backends, &c10d::ProcessGroup::deviceTypeToBackend_);
TORCHTAP_EXPOSE(WorkException, &c10d::Work::exception_);

}  // namespace exposed
namespace {

// Null for an operator that returns no Work, as NCCL's synchronous ones do.
c10::intrusive_ptr_target* capsule_of(const c10::IValue& value) {
  if (!value.isObject() || value.toObjectRef().slots().empty()) return nullptr;
  const c10::IValue& slot = value.toObjectRef().getSlot(0);
  return slot.isCapsule() ? slot.toCapsule().get() : nullptr;
}

// A backend raises for what it does not support.
template <typename Read>
void if_supported(const Read& read) {
  try {
    read();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

GroupFacts read_group(const c10::IValue& group, c10::DeviceType device) {
  GroupFacts facts;
  const auto* process_group = static_cast<const c10d::ProcessGroup*>(capsule_of(group));
  if (process_group == nullptr) return facts;
  const auto& backends = process_group->*member(exposed::Backends{});
  const auto found = backends.find(device);
  if (found == backends.end() || !found->second) return facts;
  c10d::Backend& backend = *found->second;

  facts.name = backend.getGroupUid();
  facts.range_ends_on_completion = is_torch_name("distributed.gloo_type", typeid(backend).name());
  if_supported([&] { facts.operations = backend.getSequenceNumberForGroup(); });
  if (is_torch_name("distributed.default_group_name", facts.name)) {
    facts.ranks.resize(backend.getSize());
    std::iota(facts.ranks.begin(), facts.ranks.end(), 0);
  } else {
    if_supported([&] {
      if (const auto options = backend.getBackendOptions()) {
        facts.ranks.assign(options->global_ranks_in_group.begin(),
                           options->global_ranks_in_group.end());
      }
    });
  }
  return facts;
}

const void* work_in(const c10::IValue& result) {
  return static_cast<const c10d::Work*>(capsule_of(result));
}

bool has_failed(const void* work) {
  return static_cast<const c10d::Work*>(work)->*member(exposed::WorkException{}) != nullptr;
}

}  // namespace torchtap::adapter
