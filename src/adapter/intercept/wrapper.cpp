#include "torchtap/wrapper.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/Contiguity.h>
#include <c10/core/SymbolicShapeMeta.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <atomic>
#include <typeindex>

#include "adapter/intercept/hooks.h"
#include "adapter/intercept/schema.h"
#include "adapter/intercept/tracers.h"
#include "torchtap/tree.h"

namespace torchtap {

using namespace adapter;

namespace {

constinit std::atomic<size_t> live_wrappers = 0;

bool is_symbolic(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

bool is_symbolic(const Wrapper& wrapper) {
  return !c10::asIntArrayRefSlowOpt(wrapper.sym_sizes()) ||
         !c10::asIntArrayRefSlowOpt(wrapper.sym_strides());
}

c10::IntArrayRef concrete(c10::SymIntArrayRef values) {
  const std::optional<c10::IntArrayRef> plain = c10::asIntArrayRefSlowOpt(values);
  TORCH_CHECK(plain.has_value(), "a wrapper tensor's sizes or strides ", values,
              " are symbolic; use sym_sizes(), sym_strides() or sym_numel()");
  return *plain;
}

// torch's own reasoning about symbolic sizes and strides.
struct SymbolicShape : c10::SymbolicShapeMeta {
  explicit SymbolicShape(const Wrapper& wrapper) {
    sizes_ = c10::SymDimVector(wrapper.sym_sizes());
    strides_ = c10::SymDimVector(wrapper.sym_strides());
  }
};

// A storage with a size but no data. Views share it, which is how torch knows that they alias.
c10::Storage storage_without_data(const at::Tensor& inner) {
  c10::Storage storage(c10::make_intrusive<c10::StorageImpl>(
      c10::StorageImpl::use_byte_size_t(), inner.has_storage() ? inner.storage().sym_nbytes() : 0,
      c10::DataPtr(nullptr, inner.device()), /*allocator=*/nullptr, /*resizable=*/false));
  storage.unsafeGetStorageImpl()->set_throw_on_mutable_data_ptr();
  return storage;
}

// A wrapper has the dense key of its backend, and no key of its own: the hook finds it by its type.
c10::DispatchKeySet dense_keys(const at::Tensor& inner) {
  return c10::DispatchKeySet(c10::DispatchKey::Dense) |
         c10::DispatchKeySet(inner.key_set().highestBackendKey());
}

class WrapperImpl final : public c10::TensorImpl {
 public:
  explicit WrapperImpl(std::unique_ptr<Wrapper> wrapper)
      : TensorImpl(storage_without_data(wrapper->inner().front()),
                   dense_keys(wrapper->inner().front()), wrapper->inner().front().dtype()),
        wrapper_(std::move(wrapper)) {
    // With a non-zero numel, torch throws on a null data pointer rather than read through it.
    numel_ = is_symbolic(first()) ? 1 : first().numel();
    _set_conj(first().is_conj());
    _set_neg(first().is_neg());
    enable_custom_metadata();
    request_.emplace(nullptr);
    ++live_wrappers;
    if (made_in_trace_) precede_tracers();
  }
  ~WrapperImpl() override { release_wrapper(); }

  static WrapperImpl* of(c10::TensorImpl* impl) {
    return typeid(*impl) == typeid(WrapperImpl) ? static_cast<WrapperImpl*>(impl) : nullptr;
  }

  Wrapper& wrapper() const { return *wrapper_; }
  bool made_in_trace() const { return made_in_trace_; }
  void share_storage(const c10::Storage& storage) { storage_ = storage; }

  void release_resources() override {
    TensorImpl::release_resources();
    release_wrapper();
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                         bool allow_change) const override {
    return shallow_copy_and_detach(c10::VariableVersion(version), allow_change);
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool allow_change) const override {
    // make_fx must see the copy of a tensor of its graph, and torch's own method shows it a detach.
    if (!made_in_trace_ && is_tracing_graph()) {
      return TensorImpl::shallow_copy_and_detach(std::move(version), allow_change);
    }
    auto copy = c10::make_intrusive<WrapperImpl>(copy_of_wrapper());
    copy->made_in_trace_ = made_in_trace_;
    copy_tensor_metadata(this, copy.get(), std::move(version), allow_change);
    copy->enable_custom_metadata();
    return copy;
  }

  void shallow_copy_from(const c10::intrusive_ptr<TensorImpl>& impl) override {
    const WrapperImpl* source = of(impl.get());
    TORCH_CHECK_TYPE(source != nullptr, "set_data: a wrapper tensor takes only a wrapper tensor's ",
                     "data; use copy_() instead");
    wrapper_ = source->copy_of_wrapper();
    copy_tensor_metadata(source, this, version_counter(), allow_tensor_metadata_change());
    enable_custom_metadata();
  }

 private:
  const at::Tensor& first() const { return wrapper_->inner().front(); }

  void enable_custom_metadata() {
    set_custom_sizes_strides(SizesStridesPolicy::CustomSizes);
    set_custom_device(true);
    set_custom_layout(true);
  }

  void release_wrapper() {
    wrapper_.reset();
    if (request_) --live_wrappers;
    request_.reset();
  }

  std::unique_ptr<Wrapper> copy_of_wrapper() const {
    std::vector<at::Tensor> inner;
    for (const at::Tensor& tensor : wrapper_->inner()) inner.push_back(tensor.tensor_data());
    std::unique_ptr<Wrapper> copy = wrapper_->rewrap(std::move(inner));
    TORCH_CHECK_VALUE(copy != nullptr, "Wrapper::rewrap returned null; return a new wrapper");
    return copy;
  }

  const char* tensorimpl_type_name() const override { return "torchtap::Wrapper"; }

  c10::IntArrayRef sizes_custom() const override { return concrete(wrapper_->sym_sizes()); }
  c10::IntArrayRef strides_custom() const override { return concrete(wrapper_->sym_strides()); }
  int64_t dim_custom() const override { return wrapper_->dim(); }
  int64_t numel_custom() const override { return wrapper_->numel(); }
  c10::Device device_custom() const override { return wrapper_->device(); }
  c10::Layout layout_custom() const override { return wrapper_->layout(); }
  int64_t storage_offset_custom() const override { return first().storage_offset(); }
  c10::SymInt sym_numel_custom() const override { return wrapper_->sym_numel(); }
  c10::SymInt sym_storage_offset_custom() const override { return first().sym_storage_offset(); }
  c10::SymIntArrayRef sym_sizes_custom() const override { return wrapper_->sym_sizes(); }
  c10::SymIntArrayRef sym_strides_custom() const override { return wrapper_->sym_strides(); }
  c10::SymBool sym_is_contiguous_custom(c10::MemoryFormat format) const override {
    return wrapper_->sym_is_contiguous(format);
  }
  c10::SymBool sym_is_non_overlapping_and_dense_custom() const override {
    if (is_symbolic(*wrapper_)) return SymbolicShape(*wrapper_).is_non_overlapping_and_dense();
    return c10::_compute_non_overlapping_and_dense(sizes_custom(), strides_custom());
  }
  bool is_strides_like_custom(c10::MemoryFormat format) const override {
    if (is_symbolic(*wrapper_)) {
      const SymbolicShape shape(*wrapper_);
      return (format == c10::MemoryFormat::ChannelsLast ? shape.is_channels_last()
                                                        : shape.is_channels_last_3d())
          .guard_bool(__FILE__, __LINE__);
    }
    return format == c10::MemoryFormat::ChannelsLast
               ? c10::is_channels_last_strides_2d(sizes_custom(), strides_custom())
               : c10::is_channels_last_strides_3d(sizes_custom(), strides_custom());
  }

  std::unique_ptr<Wrapper> wrapper_;
  std::optional<HookRequest> request_;
  bool made_in_trace_ = is_tracing();  // See Note [Wrappers and tracers].
};

class WrapperCall final : public Call {
 public:
  WrapperCall(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Values& stack,
              std::span<const c10::IValue> first_arguments)
      : Call(op, stack, keys), first_arguments_(first_arguments) {}

 private:
  void pass_on(Values& stack, bool changed) const override {
    require_unwrapped(changed, stack);
    op().callBoxed(stack);
  }

  void pass_on_at(c10::DispatchKeySet keys, Values& stack) const override {
    require_unwrapped(true, stack);
    redispatch_at(op(), keys, stack);
  }

  // The same arguments would come back to the same wrapper without end.
  void require_unwrapped(bool changed, const Values& stack) const {
    const auto same = [](const c10::IValue& a, const c10::IValue& b) { return a.is(b); };
    TORCH_CHECK(changed && !std::ranges::equal(stack, first_arguments_, same), name(),
                ": no kernel takes a wrapper tensor; unwrap the arguments first");
  }

  std::span<const c10::IValue> first_arguments_;
};

// Whatever a handler returns, a mutated argument is the result, and a view shares its base's
// storage.
void keep_aliasing(const c10::FunctionSchema& schema, std::span<const c10::IValue> arguments,
                   std::span<c10::IValue> results) {
  for (size_t index = 0; index < results.size(); ++index) {
    const std::optional<size_t> source = aliased_argument(schema, index);
    if (!source) continue;
    const c10::IValue& base = arguments[*source];
    if (is_written(schema.returns()[index])) {
      results[index] = base;
    } else if (base.isTensor() && wrapper_of(base.toTensor()) != nullptr) {
      for (const at::Tensor& view : tensors_in(results.subspan(index, 1))) {
        if (WrapperImpl* impl = WrapperImpl::of(view.unsafeGetTensorImpl())) {
          impl->share_storage(base.toTensor().storage());
        }
      }
    }
  }
}

}  // namespace

Wrapper::Wrapper(std::vector<at::Tensor> inner) : inner_(std::move(inner)) {
  TORCH_CHECK_VALUE(!inner_.empty(), "Wrapper: there is no inner tensor; pass at least one");
  for (const at::Tensor& tensor : inner_) {
    TORCH_CHECK_VALUE(tensor.defined(),
                      "Wrapper: an inner tensor is undefined; pass a defined tensor");
    TORCH_CHECK_VALUE(!tensor.requires_grad(), "Wrapper: an inner tensor requires gradients; ",
                      "detach it, and set requires_grad on the wrapper tensor");
  }
}

Wrapper::~Wrapper() = default;

c10::IntArrayRef Wrapper::sizes() const { return inner_.front().sizes(); }
c10::IntArrayRef Wrapper::strides() const { return inner_.front().strides(); }
c10::Device Wrapper::device() const { return inner_.front().device(); }
c10::Layout Wrapper::layout() const { return inner_.front().layout(); }
int64_t Wrapper::dim() const { return std::ssize(sym_sizes()); }
int64_t Wrapper::numel() const { return c10::multiply_integers(concrete(sym_sizes())); }

bool Wrapper::is_contiguous(c10::MemoryFormat format) const {
  const c10::IntArrayRef shape = concrete(sym_sizes());
  const c10::IntArrayRef steps = concrete(sym_strides());
  if (format == c10::MemoryFormat::ChannelsLast) {
    return c10::_compute_channels_last_contiguous_2d(shape, steps);
  }
  if (format == c10::MemoryFormat::ChannelsLast3d) {
    return c10::_compute_channels_last_contiguous_3d(shape, steps);
  }
  return c10::_compute_contiguous(shape, steps, numel());
}

c10::SymIntArrayRef Wrapper::sym_sizes() const {
  const at::Tensor& first = inner_.front();
  return is_symbolic(first) ? first.sym_sizes() : c10::fromIntArrayRefSlow(sizes());
}

c10::SymIntArrayRef Wrapper::sym_strides() const {
  const at::Tensor& first = inner_.front();
  return is_symbolic(first) ? first.sym_strides() : c10::fromIntArrayRefSlow(strides());
}

c10::SymInt Wrapper::sym_numel() const {
  if (c10::asIntArrayRefSlowOpt(sym_sizes())) return numel();
  c10::SymInt product = 1;
  for (const c10::SymInt& size : sym_sizes()) product *= size;
  return product;
}

c10::SymBool Wrapper::sym_is_contiguous(c10::MemoryFormat format) const {
  return is_symbolic(*this) ? SymbolicShape(*this).is_contiguous(format) : is_contiguous(format);
}

at::Tensor wrap(std::unique_ptr<Wrapper> wrapper) {
  TORCH_CHECK_VALUE(wrapper != nullptr, "wrap: the wrapper is null; pass a wrapper");
  return at::Tensor(c10::make_intrusive<WrapperImpl>(std::move(wrapper)));
}

Wrapper* wrapper_of(const at::Tensor& tensor) {
  const WrapperImpl* impl = WrapperImpl::of(tensor.unsafeGetTensorImpl());
  return impl != nullptr ? &impl->wrapper() : nullptr;
}

bool adapter::wrappers_exist() { return live_wrappers.load(std::memory_order_relaxed) > 0; }

bool adapter::is_wrapper_made_in_trace(const at::Tensor& tensor) {
  const WrapperImpl* impl = WrapperImpl::of(tensor.unsafeGetTensorImpl());
  return impl != nullptr && impl->made_in_trace();
}

bool adapter::offer_to_wrappers(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                c10::Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto arguments = std::span(stack).last(schema.arguments().size());
  std::vector<std::type_index> declined;
  for (const at::Tensor& tensor : tensors_in(arguments)) {
    Wrapper* wrapper = wrapper_of(tensor);
    if (wrapper == nullptr || std::ranges::count(declined, std::type_index(typeid(*wrapper))) > 0) {
      continue;
    }
    Values values(arguments.begin(), arguments.end());
    WrapperCall call(op, keys, values, arguments);
    {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      wrapper->handle(call);
    }
    if (call.answered()) {
      keep_aliasing(schema, arguments, values);
      stack.resize(stack.size() - arguments.size());
      std::ranges::move(values, std::back_inserter(stack));
      return true;
    }
    declined.emplace_back(typeid(*wrapper));
  }
  std::vector<std::string> types;
  types.reserve(declined.size());
  for (const std::type_index& type : declined) types.push_back(c10::demangle(type.name()));
  TORCH_CHECK_NOT_IMPLEMENTED(declined.empty(), op.operator_name(),
                              ": every wrapper tensor declined it (", c10::Join(", ", types),
                              "); handle it in one of them, or in a mode");
  return false;
}

}  // namespace torchtap
