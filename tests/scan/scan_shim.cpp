// Both scans behind a C interface, for test_scan.py. A tensor arrives as its `_cdata`.
#include <exception>

#include "adapter/device/operator_scan.h"
#include "scan/scan.h"

namespace {

at::Tensor borrow(c10::TensorImpl* impl) {
  return at::Tensor(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
}

}  // namespace

// Each says whether it could read the tensor.
#pragma GCC visibility push(default)
extern "C" {

bool scan_on_host(c10::TensorImpl* impl, unsigned threads, torchtap::format::Summary* summary) {
  const at::Tensor tensor = borrow(impl);
  const auto element = torchtap::adapter::element_of(tensor.scalar_type());
  if (!element) return false;
  *summary = torchtap::scan::summarise({tensor.const_data_ptr(), *element, tensor.sizes(),
                                        tensor.strides(), tensor.is_neg(), tensor.is_conj()},
                                       threads);
  return true;
}

// Leaves `summary` alone for a meta tensor.
bool scan_on_device(c10::TensorImpl* impl, torchtap::format::Summary* summary) {
  try {
    const at::Tensor tensor = borrow(impl);
    const at::Tensor words = torchtap::adapter::summarise_with_operators(tensor);
    if (words.device() != tensor.device() || words.dim() != 1 ||
        words.numel() != torchtap::adapter::kPackedSummaryWords) {
      return false;
    }
    if (!words.is_meta()) {
      *summary = torchtap::adapter::unpack_summary(words.cpu().const_data_ptr<int64_t>());
    }
    return true;
  } catch (const std::exception&) {
    return false;
  }
}
}
#pragma GCC visibility pop
