// A backend as its author has it on the first day: a PrivateUse1 device on host memory that can
// allocate, copy and view. Every other operator goes to torch's CPU fallback, which keeps count.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <array>
#include <cstring>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

namespace few_kernels {
namespace {

using at::IntArrayRef;
using at::Tensor;
using std::optional;

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

// A line for each call that had no kernel.
std::string& reached() {
  static std::string lines;
  return lines;
}

struct HostAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr data = c10::GetCPUAllocator()->allocate(bytes);
    data.unsafe_set_device({kType, 0});
    return data;
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }
};

struct OneDevice : c10::impl::DeviceGuardImplInterface {
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  void setDevice(c10::Device /*device*/) const override {}
  c10::DeviceType type() const override { return kType; }
  c10::Device exchangeDevice(c10::Device device) const override { return device; }
  c10::Device getDevice() const override { return {kType, 0}; }
  c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, getDevice());
  }
  c10::Stream exchangeStream(c10::Stream next) const noexcept override { return next; }
};

struct NoContext : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return false; }
};

Tensor empty(IntArrayRef sizes, optional<at::ScalarType> dtype, optional<at::Layout> /*layout*/,
             optional<at::Device> /*device*/, optional<bool> /*pin*/,
             optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, c10::GetAllocator(kType),
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, optional<at::ScalarType> dtype,
                     optional<at::Layout> /*layout*/, optional<at::Device> /*device*/,
                     optional<bool> /*pin*/) {
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(kType),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

Tensor on_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.dtype());
}

Tensor copy_from(const Tensor& source, const Tensor& target, bool /*non_blocking*/) {
  on_host(target).copy_(on_host(source));
  return target;
}

Tensor copy_from_and_resize(const Tensor& source, const Tensor& target) {
  return copy_from(source, at::native::resize_(target, source.sizes(), std::nullopt), false);
}

void run_on_cpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  // The CPU's kernel of a view or of `resize_` works on this device's tensors as they are.
  const auto& returns = op.schema().returns();
  const c10::AliasInfo* alias = returns.empty() ? nullptr : returns[0].alias_info();
  if (op.hasTag(at::Tag::inplace_view) || (alias != nullptr && !alias->isWrite())) {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  } else {
    at::native::cpu_fallback(op, stack);
  }
}

void fallback(const c10::OperatorHandle& op, c10::Stack* stack) {
  reached() += c10::toString(op.operator_name()) + "\n";
  run_on_cpu(op, stack);
}

// torch raises for these two rather than use the fallback, so they count themselves.
Tensor convolve(const Tensor& input, const Tensor& weight, const optional<Tensor>& bias,
                IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool transposed,
                IntArrayRef output_padding, int64_t groups) {
  reached() += "aten::convolution_overrideable\n";
  const Tensor host_bias = bias && bias->defined() ? on_host(*bias) : Tensor();
  return at::convolution(on_host(input), on_host(weight), host_bias, stride, padding, dilation,
                         transposed, output_padding, groups)
      .to(kType);
}

std::tuple<Tensor, Tensor, Tensor> convolve_backward(const Tensor& gradient, const Tensor& input,
                                                     const Tensor& weight, IntArrayRef stride,
                                                     IntArrayRef padding, IntArrayRef dilation,
                                                     bool transposed, IntArrayRef output_padding,
                                                     int64_t groups, std::array<bool, 3> wanted) {
  reached() += "aten::convolution_backward_overrideable\n";
  const auto [of_input, of_weight, of_bias] = at::convolution_backward(
      on_host(gradient), on_host(input), on_host(weight), IntArrayRef(gradient.sizes()[1]), stride,
      padding, dilation, transposed, output_padding, groups, wanted);
  const auto move = [](const Tensor& t) { return t.defined() ? t.to(kType) : t; };
  return {move(of_input), move(of_weight), move(of_bias)};
}

torch::Library& library_of(const char* space) {
  return *new torch::Library(torch::Library::IMPL, space, c10::DispatchKey::PrivateUse1, __FILE__,
                             __LINE__);
}

}  // namespace
}  // namespace few_kernels

#pragma GCC visibility push(default)
extern "C" {

void few_kernels_register() {
  using namespace few_kernels;
  c10::SetAllocator(kType, new HostAllocator);
  const c10::impl::DeviceGuardImplRegistrar guard(kType, new OneDevice);
  at::RegisterPrivateUse1HooksInterface(new NoContext);
  library_of("aten")
      .impl("empty.memory_format", empty)
      .impl("empty_strided", empty_strided)
      .impl("_copy_from", copy_from)
      .impl("_copy_from_and_resize", copy_from_and_resize)
      .impl("as_strided", at::native::as_strided_tensorimpl)
      .impl("view", at::native::view)
      .impl("_reshape_alias", at::native::_reshape_alias);
}

void few_kernels_add_fallback() {
  using namespace few_kernels;
  library_of("_").fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
}

void few_kernels_add_convolution() {
  using namespace few_kernels;
  library_of("aten")
      .impl("convolution_overrideable", convolve)
      .impl("convolution_backward_overrideable", convolve_backward);
}

void few_kernels_add_kernel(const char* name) {
  using namespace few_kernels;
  library_of("aten").impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

// The text is valid until the next call.
const char* few_kernels_take_reached() {
  static std::string taken;
  taken = std::exchange(few_kernels::reached(), {});
  return taken.c_str();
}
}
#pragma GCC visibility pop
