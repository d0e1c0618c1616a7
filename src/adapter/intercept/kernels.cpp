// Overrides, fallbacks and definitions. For each operator and key that has handlers, one kernel is
// registered with torch in the ordinary way. That kernel looks up the current handlers (the
// *layers*), offers the call to them, newest first, and then runs the kernel that it replaced. So
// handlers can be added and removed in any order under one registration.
#include "torchtap/kernels.h"

#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "adapter/compat/torch_tables.h"
#include "adapter/intercept/mode_stack.h"
#include "adapter/intercept/names.h"
#include "adapter/intercept/schema.h"
#include "adapter/intercept/silent_warnings.h"

namespace torchtap {

using namespace adapter;

namespace {

using c10::DispatchKey;
using Layer = std::shared_ptr<const Handler>;

// The handlers of one operator and key, or of a key's fallback. It is immutable once published.
struct Layers {
  DispatchKey key = DispatchKey::Undefined;
  c10::KernelFunction original;  // A fallthrough if the call goes on to the keys below.
  std::vector<Layer> handlers;   // The newest last.
  bool composite = false;
};

// The handlers that are running on this thread, innermost first. Each is off inside itself.
struct RunningLayer {
  const Handler* handler;
  const RunningLayer* outer;
};
constinit thread_local const RunningLayer* running_layer = nullptr;

bool is_running(const Layer& handler) {
  for (const RunningLayer* running = running_layer; running != nullptr; running = running->outer) {
    if (running->handler == handler.get()) return true;
  }
  return false;
}

class LayerCall final : public Call {
 public:
  // Offers the call to the first `count` handlers.
  static void offer(const Layers& layers, size_t count, const c10::OperatorHandle& op,
                    c10::DispatchKeySet keys, Values& stack, bool changed) {
    while (count > 0 && is_running(layers.handlers[count - 1])) --count;
    if (count == 0) {
      run_original(layers, op, keys, stack, changed);
      return;
    }
    LayerCall call(layers, count - 1, op, keys, stack, changed);
    (*call.running_.handler)(call);
    if (!call.answered()) call.proceed();
  }

 private:
  LayerCall(const Layers& layers, size_t index, const c10::OperatorHandle& op,
            c10::DispatchKeySet keys, Values& stack, bool changed)
      : Call(op, stack),
        layers_(&layers),
        index_(index),
        keys_(keys),
        came_changed_(changed),
        running_{layers.handlers[index].get(), std::exchange(running_layer, &running_)} {}
  ~LayerCall() { running_layer = running_.outer; }

  static void run_original(const Layers& layers, const c10::OperatorHandle& op,
                           c10::DispatchKeySet keys, Values& stack, bool changed) {
    const DispatchKey key = layers.key;
    if (changed) {
      const auto now = entry_of(op).dispatchKeyExtractor().getDispatchKeySetBoxed(&stack);
      const DispatchKey backend =
          (now & keys_below(DispatchKey::BackendSelect)).highestPriorityTypeId();
      if (is_backend_key(key) && backend != DispatchKey::Undefined && backend != key) {
        op.callBoxed(stack);  // The changed arguments belong to another backend.
        return;
      }
      if (!is_backend_key(key) && layers.original.isFallthrough()) keys = now;
    }
    TORCH_CHECK_NOT_IMPLEMENTED(layers.original.isValid(), op.operator_name(),
                                " has no other kernel for ", key,
                                "; set its results in the handler");
    if (layers.original.isFallthrough()) {
      op.redispatchBoxed(keys & keys_below(key), &stack);
    } else {
      layers.original.callBoxed(op, keys, &stack);
    }
  }

  void pass_on(Values& stack, bool changed) const override {
    offer(*layers_, index_, op(), keys_, stack, changed || came_changed_);
  }

  const Layers* layers_;
  size_t index_;
  c10::DispatchKeySet keys_;
  bool came_changed_;
  RunningLayer running_;
};

// Never destroyed, because a scope may end while the process is exiting.
class LayerTable {
 public:
  using Slot = std::pair<const c10::impl::OperatorEntry*, DispatchKey>;  // No entry for a fallback.

  static LayerTable& get() {
    static auto* const table = new LayerTable();
    return *table;
  }

  // Adds a fallback if there is no `op`. Destroying the result removes the handler.
  std::shared_ptr<void> add(const std::optional<c10::OperatorHandle>& op, DispatchKey key,
                            const Layer& handler) {
    const Slot slot{op ? &entry_of(*op) : nullptr, key};
    const std::scoped_lock control(control_);
    const std::shared_ptr<const Layers> old = find(slot);
    Layers layers = old != nullptr ? *old : Layers{key, original_kernel(slot), {}};
    layers.composite =
        op && !c10::isAliasDispatchKey(key) && original_is_composite(*slot.first, key);
    layers.handlers.push_back(handler);
    publish(slot, std::move(layers));
    try {
      if (old == nullptr) registrations_.emplace(slot, register_kernel(op, key));
    } catch (...) {
      publish(slot, {});
      throw;
    }
    return {nullptr, [this, slot, handler](void*) { remove(slot, handler); }};
  }

  // Whether the slot would run a composite if it had no handlers.
  bool original_is_composite(const c10::impl::OperatorEntry& entry, DispatchKey key) {
    const std::shared_ptr<const Layers> layers = find({&entry, key});
    return layers != nullptr ? layers->composite : computed_kernel(entry, key).composite;
  }

 private:
  void remove(Slot slot, const Layer& handler) {
    const std::scoped_lock control(control_);
    Layers layers = *find(slot);
    std::erase(layers.handlers, handler);
    if (layers.handlers.empty()) registrations_.erase(slot);
    publish(slot, std::move(layers));
  }

  std::shared_ptr<const Layers> find(Slot slot) {
    const std::scoped_lock lock(mutex_);
    const auto found = layers_.find(slot);
    return found != layers_.end() ? found->second : nullptr;
  }

  void publish(Slot slot, Layers layers) {
    auto fresh = std::make_shared<const Layers>(std::move(layers));
    const bool empty = fresh->handlers.empty();
    const std::scoped_lock lock(mutex_);
    layers_[slot].swap(fresh);
    if (empty) layers_.erase(slot);
  }

  static c10::KernelFunction original_kernel(Slot slot) {
    const auto [entry, key] = slot;
    if (entry == nullptr) {
      return is_backend_key(key) ? c10::KernelFunction() : c10::KernelFunction::makeFallthrough();
    }
    if (!c10::isAliasDispatchKey(key)) return kernel_for(*entry, key);
    if (entry->hasKernelForDispatchKey(key)) return entry->kernelForDispatchKey(key);
    return key == DispatchKey::Autograd ? kernel_for(*entry, DispatchKey::AutogradCPU)
                                        : c10::KernelFunction();
  }

  // torch writes a slot word by word while other threads may read it. These entry points ignore the
  // functor and take the key as a template argument, so they work with whatever functor is read.
  template <size_t kKey, bool kFallback>
  static void enter(c10::OperatorKernel* /*functor*/, const c10::OperatorHandle& op,
                    c10::DispatchKeySet keys, c10::Stack* stack) {
    run_slot(kFallback, static_cast<DispatchKey>(kKey), op, keys, *stack);
  }

  [[gnu::noinline]] static void run_slot(bool fallback, DispatchKey key,
                                         const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                         c10::Stack& stack) {
    const auto layers = get().find({fallback ? nullptr : &entry_of(op), key});
    if (layers == nullptr) {
      op.callBoxed(stack);  // The scope ended after the dispatcher chose this kernel.
      return;
    }
    ModeCursor cursor = ModeCursor::current();
    if (is_kernel_key(key)) cursor.first = nullptr;
    const MovedCursor moved(cursor);
    LayerCall::offer(*layers, layers->handlers.size(), op, keys, stack, false);
  }

  template <size_t... kKeys>
  static c10::KernelFunction kernel_of(DispatchKey key, bool fallback,
                                       std::index_sequence<kKeys...> /*keys*/) {
    using Function = c10::BoxedKernel::InternalBoxedKernelFunction*;
    static constexpr Function kOverrides[] = {&enter<kKeys, false>...};
    static constexpr Function kFallbacks[] = {&enter<kKeys, true>...};
    return boxed_kernel((fallback ? kFallbacks : kOverrides)[static_cast<size_t>(key)]);
  }

  static c10::RegistrationHandleRAII register_kernel(const std::optional<c10::OperatorHandle>& op,
                                                     DispatchKey key) {
    constexpr size_t kKeyCount = static_cast<size_t>(DispatchKey::EndOfAliasKeys) + 1;
    c10::KernelFunction kernel = kernel_of(key, !op, std::make_index_sequence<kKeyCount>());
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    if (!op) return dispatcher.registerFallback(key, std::move(kernel), "torchtap");
    const SilentWarnings silent;  // torch warns whenever a kernel is replaced.
    return dispatcher.registerImpl(op->operator_name(), key, std::move(kernel), std::nullopt,
                                   nullptr, "torchtap");
  }

  std::recursive_mutex control_;  // Held across a change. torch's lock is taken under it.
  std::map<Slot, c10::RegistrationHandleRAII> registrations_;
  std::mutex mutex_;  // Held for a look-up.
  std::map<Slot, std::shared_ptr<const Layers>> layers_;
};

void check_key(const char* subject, DispatchKey key) {
  const bool has_slot =
      key != DispatchKey::Undefined && key <= DispatchKey::EndOfAliasKeys &&
      key != DispatchKey::EndOfFunctionalityKeys && !c10::isPerBackendFunctionalityKey(key) &&
      (c10::isAliasDispatchKey(key) || key < DispatchKey::EndOfFunctionalityKeys ||
       c10::toBackendComponent(key) != c10::BackendComponent::InvalidBit);
  TORCH_CHECK_VALUE(has_slot, subject, ": no kernel can have the key ", key,
                    "; use one such as CPU, CUDA or AutogradCPU");
}

Layer make_layer(const char* subject, Handler handler) {
  TORCH_CHECK_VALUE(handler != nullptr, subject, ": the handler is empty; pass a function");
  return std::make_shared<const Handler>(std::move(handler));
}

Values call_with_defaults(const c10::OperatorHandle& op, Values arguments) {
  complete_arguments(op.schema(), arguments);
  op.callBoxed(arguments);
  return arguments;
}

}  // namespace

Override::Override(std::string_view op, DispatchKey key, Handler handler) {
  const c10::OperatorHandle handle = operator_named(op);
  check_key("override", key);
  TORCH_CHECK_VALUE(key != DispatchKey::BackendSelect,
                    "override: BackendSelect is reserved for modes; use a mode for this operator");
  const Layer layer = make_layer("override", std::move(handler));
  auto registrations = std::make_shared<std::vector<std::shared_ptr<void>>>();
  LayerTable& table = LayerTable::get();
  // A composite serves as its own autograd kernel only while the backend has no kernel. Overriding
  // the autograd key too keeps the operator differentiable.
  if (is_backend_key(key) && c10::toFunctionalityKey(key) == DispatchKey::Dense) {
    const DispatchKey autograd = c10::getAutogradKeyFromBackend(c10::toBackendComponent(key));
    if (table.original_is_composite(entry_of(handle), autograd)) {
      registrations->push_back(table.add(handle, autograd, layer));
    }
  }
  registrations->push_back(table.add(handle, key, layer));
  registration_ = std::move(registrations);
}

Fallback::Fallback(DispatchKey key, Handler handler) {
  check_key("fallback", key);
  TORCH_CHECK_VALUE(!c10::isAliasDispatchKey(key), "fallback: ", key,
                    " is an alias for several keys; choose one of them");
  TORCH_CHECK_VALUE(!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(key),
                    "fallback: the key ", key,
                    " has one already; use a mode, or override single operators");
  registration_ =
      LayerTable::get().add(std::nullopt, key, make_layer("fallback", std::move(handler)));
}

struct Definition::State {
  c10::RegistrationHandleRAII definition;
  c10::OperatorHandle op;
  std::optional<Override> kernel;
};

Definition::Definition(std::string_view schema) {
  c10::FunctionSchema parsed = [&] {
    try {
      return torch::jit::parseSchema(std::string(schema));
    } catch (const std::exception&) {
      TORCH_CHECK_VALUE(false, "definition: '", schema,
                        "' is not a schema; write it like 'mylib::twice(Tensor x) -> Tensor'");
    }
  }();
  const c10::OperatorName name = parsed.operator_name();
  TORCH_CHECK_VALUE(name.getNamespace().has_value(), "definition: '", name,
                    "' has no namespace; write 'mylib::", name, "'");
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  TORCH_CHECK_VALUE(!dispatcher.findSchema(name), "definition: ", name,
                    " exists already; choose another name, or override it");
  parsed.setAliasAnalysis(c10::AliasAnalysisKind::FROM_SCHEMA);
  c10::RegistrationHandleRAII definition = dispatcher.registerDef(std::move(parsed), "torchtap");
  const c10::OperatorHandle op =
      dispatcher.findSchemaOrThrow(name.name.c_str(), name.overload_name.c_str());
  state_ = std::make_shared<State>(State{std::move(definition), op, std::nullopt});
}

Definition::Definition(std::string_view schema, Handler kernel, DispatchKey key)
    : Definition(schema) {
  state_->kernel.emplace(c10::toString(op().operator_name()), key, std::move(kernel));
}

const c10::OperatorHandle& Definition::op() const { return state_->op; }

Values Definition::operator()(Values arguments) const {
  return call_with_defaults(op(), std::move(arguments));
}

Values call_operator(std::string_view op, Values arguments) {
  return call_with_defaults(operator_named(op), std::move(arguments));
}

}  // namespace torchtap
