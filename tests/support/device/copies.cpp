// Copies to, from and within the device, which wait when CUDA's do.

#include <ATen/ExpandUtils.h>

#include "counts.h"
#include "host.h"
#include "memory.h"
#include "registry.h"
#include "sim.h"
#include "tensors.h"

namespace sim {
namespace {

void copy_across(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  const void* const host_memory = (from.is_cpu() ? from : to).storage().data();
  const bool pinned = is_pinned(host_memory);
  const at::Tensor target = host_alias(to);
  count("copies");
  if (!non_blocking || (to.is_cpu() && !pinned)) {
    count("blocking_copies");
    count("waits");
    wait_for(end_of(current_stream()));
    target.copy_(host_alias(from));
    return;
  }
  // Pageable memory is staged before the call returns, so the caller may then overwrite it.
  const at::Tensor source = pinned ? host_alias(from) : snapshot(from);
  const Mark landed = enqueue("aten::copy_", [=] { target.copy_(source); });
  if (pinned) keep_pinned_until(host_memory, landed);
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  TORCH_CHECK(at::is_expandable_to(from.sizes(), to.sizes()), "cannot copy a tensor of sizes ",
              from.sizes(), " to one of sizes ", to.sizes());
  if (to.numel() == 0) return to;
  // Gives a copy-on-write storage memory of its own.
  to.storage().mutable_data();
  const HostScope host;
  if (is_on_device(from) && is_on_device(to)) {
    launch("aten::copy_",
           [source = host_alias(from), target = host_alias(to)] { target.copy_(source); });
  } else {
    copy_across(from, to, non_blocking);
  }
  return to;
}

}  // namespace

void register_copies() {
  implement("aten::_copy_from", torch::CppFunction(&copy_from));
  // The fallbacks for lazily conjugated or negated tensors resolve them with a copy, without end.
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    static auto* const library =
        new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
    library->impl("_copy_from", torch::dispatch(key, torch::CppFunction::makeFallthrough()));
  }
}

}  // namespace sim
