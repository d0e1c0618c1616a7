#include "adapter/record/operator_traits.h"

#include <algorithm>
#include <string_view>

#include "adapter/compat/torch_names.h"
#include "format/collectives.h"
#include "format/format.h"

namespace torchtap::adapter {

OperatorTraits::OperatorTraits(const c10::OperatorHandle& handle,
                               const c10::FunctionSchema& schema) {
  const std::string_view name = schema.name();
  const std::string_view space = name.substr(0, name.find("::"));
  const auto is = [&](TorchRole role) { return space == "aten" && is_torch_name(role, name); };

  allocates = is("op.allocates");
  delivers_values = is("op.wraps_data") || is_torch_name("distributed.wait", name);
  has_scratch = is("op.returns_scratch");
  seeds_backward = is("op.seeds_backward");
  uses_generator = handle.hasTag(at::Tag::nondeterministic_seeded);
  reads_only_declared = space == "aten" && !uses_generator && !is("op.asserts_on_device");
  wraps_memory = is("op.wraps_data") || is("op.maps_file");
  indexing = is("op.gathers")            ? Indexing::kResult
             : is("op.touches_slices")   ? Indexing::kSlices
             : is("op.touches_rows")     ? Indexing::kRows
             : is("op.touches_by_list")  ? Indexing::kIndexList
             : is("op.touches_elements") ? Indexing::kElements
             : is("op.touches_flat")     ? Indexing::kFlat
                                         : Indexing::kNone;
  overwrites_part = is("op.overwrites_part");
  can_rerun = computes_on_tensors(handle) && !delivers_values;
  if (is("op.wraps_data")) flags |= kOperatorWrapsData;
  if (is("op.reads_out")) flags |= kOperatorReadsOut;
  if (!delivers_values && is_torch_name("distributed.namespace", space))
    flags |= kOperatorCollective;

  const bool view = std::ranges::any_of(schema.returns(), is_viewed) && !schema.is_mutable();
  hands_on = view && has(kOperatorReadsOut);
  if (allocates || is("op.keeps_values") || handle.hasTag(at::Tag::inplace_view) ||
      (view && !delivers_values && flags == 0)) {
    flags |= kOperatorKeepsValues;
  }

  if (handle.hasTag(at::Tag::pointwise)) flags |= kOperatorPointwise;
  always_parallel = has(kOperatorPointwise) && is("op.always_parallel");

  const bool normalises = is("op.batch_norm") && !is("op.backward");
  for (const c10::Argument& argument : schema.arguments()) {
    const bool first = uses.empty();
    const bool written = is_written(argument);
    Use use = Use::kRead;
    if (has(kOperatorKeepsValues) || delivers_values || (first && is("op.takes_type_only"))) {
      use = Use::kIgnored;
    } else if (written && (argument.kwarg_only() || (first && is("op.overwrites_self")))) {
      use = Use::kOverwritten;
    } else if (written || (first && writes_first_argument(name)) ||
               (normalises && is_torch_name("argument.batch_norm_statistic", argument.name()))) {
      use = Use::kMutated;
    }
    if (argument.name() == "accumulate" || argument.name() == "reduce") accumulate = uses.size();
    if (argument.name() == "non_blocking") non_blocking = uses.size();
    uses.push_back(use);
  }
}

}  // namespace torchtap::adapter
