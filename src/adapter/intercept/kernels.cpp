// Overrides, fallbacks and definitions. For each operator and key that has handlers, one kernel is
// registered with torch in the ordinary way. That kernel looks up the current handlers (the
// *layers*), offers the call to them, newest first, and then runs the kernel that it replaced. So
// handlers can be added and removed in any order under one registration. While the newest layer is
// a fallthrough, torch's own fallthrough is registered instead, so that calls skip the key for
// free.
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
using Layer = std::shared_ptr<const Handler>;  // An empty handler is a fallthrough.

// The handlers of one operator and key, or of a key's fallback. It is immutable once published.
struct Layers {
  DispatchKey key = DispatchKey::Undefined;
  c10::KernelFunction original;  // A fallthrough if the call goes on to the keys below.
  std::vector<Layer> handlers;   // The newest last.
  bool composite = false;

  bool falls_through() const { return !handlers.empty() && *handlers.back() == nullptr; }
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
    if (count == 0) return run_original(layers.key, layers.original, op, keys, stack, changed);
    if (*layers.handlers[count - 1] == nullptr) {
      const auto fallthrough = c10::KernelFunction::makeFallthrough();
      return run_original(layers.key, fallthrough, op, keys, stack, changed);
    }
    LayerCall call(layers, count - 1, op, keys, stack, changed);
    (*call.running_.handler)(call);
    if (!call.answered()) call.proceed();
  }

 private:
  LayerCall(const Layers& layers, size_t index, const c10::OperatorHandle& op,
            c10::DispatchKeySet keys, Values& stack, bool changed)
      : Call(op, stack, keys),
        layers_(&layers),
        index_(index),
        came_changed_(changed),
        running_{layers.handlers[index].get(), std::exchange(running_layer, &running_)} {}
  ~LayerCall() { running_layer = running_.outer; }

  static void run_original(DispatchKey key, const c10::KernelFunction& original,
                           const c10::OperatorHandle& op, c10::DispatchKeySet keys, Values& stack,
                           bool changed) {
    if (changed) {
      const auto now = entry_of(op).dispatchKeyExtractor().getDispatchKeySetBoxed(&stack);
      const DispatchKey backend =
          (now & keys_below(DispatchKey::BackendSelect)).highestPriorityTypeId();
      if (is_backend_key(key) && backend != DispatchKey::Undefined && backend != key) {
        op.callBoxed(stack);  // The changed arguments belong to another backend.
        return;
      }
      if (!is_backend_key(key) && original.isFallthrough()) keys = now;
    }
    TORCH_CHECK_NOT_IMPLEMENTED(original.isValid(), op.operator_name(), " has no other kernel for ",
                                key, "; set its results in the handler");
    if (original.isFallthrough()) {
      const auto below =
          key == DispatchKey::Autograd ? c10::after_autograd_keyset : keys_below(key);
      op.redispatchBoxed(keys & below, &stack);
    } else {
      original.callBoxed(op, keys, &stack);
    }
  }

  void pass_on(Values& stack, bool changed) const override {
    offer(*layers_, index_, op(), keys(), stack, changed || came_changed_);
  }

  const Layers* layers_;
  size_t index_;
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
    const bool falls_through = layers.falls_through();
    publish(slot, std::move(layers));
    try {
      if (old == nullptr || old->falls_through() != falls_through) {
        register_kernel(slot, op, falls_through);
      }
    } catch (...) {
      publish(slot, old != nullptr ? *old : Layers{});
      throw;
    }
    return {nullptr, [this, slot, op, handler](void*) { remove(slot, op, handler); }};
  }

  // Whether the slot would run a composite if it had no handlers.
  bool original_is_composite(const c10::impl::OperatorEntry& entry, DispatchKey key) {
    const std::shared_ptr<const Layers> layers = find({&entry, key});
    return layers != nullptr ? layers->composite : computed_kernel(entry, key).composite;
  }

 private:
  void remove(Slot slot, const std::optional<c10::OperatorHandle>& op, const Layer& handler) {
    const std::scoped_lock control(control_);
    Layers layers = *find(slot);
    const bool fell_through = layers.falls_through();
    std::erase(layers.handlers, handler);
    if (layers.handlers.empty()) {
      registrations_.erase(slot);
    } else if (layers.falls_through() != fell_through) {
      register_kernel(slot, op, !fell_through);
    }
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

  // Replaces the slot's registration, if it has one.
  void register_kernel(Slot slot, const std::optional<c10::OperatorHandle>& op,
                       bool falls_through) {
    constexpr size_t kKeyCount = static_cast<size_t>(DispatchKey::EndOfAliasKeys) + 1;
    const DispatchKey key = slot.second;
    c10::KernelFunction kernel = falls_through
                                     ? c10::KernelFunction::makeFallthrough()
                                     : kernel_of(key, !op, std::make_index_sequence<kKeyCount>());
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    const SilentWarnings silent;  // torch warns whenever a kernel is replaced.
    c10::RegistrationHandleRAII registration =
        op ? dispatcher.registerImpl(op->operator_name(), key, std::move(kernel), std::nullopt,
                                     nullptr, "torchtap")
           : dispatcher.registerFallback(key, std::move(kernel), "torchtap");
    registrations_.erase(slot);
    registrations_.emplace(slot, std::move(registration));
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

Layer make_fallthrough(const char* subject, DispatchKey key) {
  TORCH_CHECK_VALUE(
      c10::isAliasDispatchKey(key) ? key == DispatchKey::Autograd : !is_backend_key(key), subject,
      ": no kernel lies below the key ", key,
      ", so a call cannot fall through it; use a key such as AutocastCPU or Autograd");
  return std::make_shared<const Handler>();
}

c10::OperatorHandle operator_to_override(std::string_view op, DispatchKey key) {
  const c10::OperatorHandle handle = operator_named(op);
  check_key("override", key);
  TORCH_CHECK_VALUE(key != DispatchKey::BackendSelect,
                    "override: BackendSelect is reserved for modes; use a mode for this operator");
  return handle;
}

void check_fallback_key(DispatchKey key) {
  check_key("fallback", key);
  TORCH_CHECK_VALUE(!c10::isAliasDispatchKey(key), "fallback: ", key,
                    " is an alias for several keys; choose one of them");
  TORCH_CHECK_VALUE(!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(key),
                    "fallback: the key ", key,
                    " has one already; use a mode, or override single operators");
}

void check_alias_analysis(const c10::FunctionSchema& schema, c10::AliasAnalysisKind analysis) {
  TORCH_CHECK_VALUE(analysis != c10::AliasAnalysisKind::INTERNAL_SPECIAL_CASE,
                    "definition: INTERNAL_SPECIAL_CASE is for TorchScript's own operators; use "
                    "FROM_SCHEMA, CONSERVATIVE or PURE_FUNCTION");
  TORCH_CHECK_VALUE(analysis == c10::AliasAnalysisKind::FROM_SCHEMA || !schema.hasAnyAliasInfo(),
                    "definition: the alias annotations of ", schema, " contradict ",
                    c10::toString(analysis), "; remove them, or use FROM_SCHEMA");
}

Values call_with_defaults(const c10::OperatorHandle& op, Values arguments) {
  complete_arguments(op.schema(), arguments);
  op.callBoxed(arguments);
  return arguments;
}

}  // namespace

Override::Override(std::string_view op, DispatchKey key, Handler handler) {
  const c10::OperatorHandle handle = operator_to_override(op, key);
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

Override::Override(std::string_view op, DispatchKey key, Fallthrough /*unused*/) {
  const c10::OperatorHandle handle = operator_to_override(op, key);
  registration_ = LayerTable::get().add(handle, key, make_fallthrough("override", key));
}

Fallback::Fallback(DispatchKey key, Fallthrough /*unused*/) {
  check_fallback_key(key);
  registration_ = LayerTable::get().add(std::nullopt, key, make_fallthrough("fallback", key));
}

Fallback::Fallback(DispatchKey key, Handler handler) {
  check_fallback_key(key);
  registration_ =
      LayerTable::get().add(std::nullopt, key, make_layer("fallback", std::move(handler)));
}

struct Definition::State {
  c10::RegistrationHandleRAII definition;
  c10::OperatorHandle op;
  std::optional<Override> kernel;
};

Definition::Definition(std::string_view schema)
    : Definition(schema, c10::AliasAnalysisKind::FROM_SCHEMA) {}

Definition::Definition(std::string_view schema, c10::AliasAnalysisKind analysis) {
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
  check_alias_analysis(parsed, analysis);
  parsed.setAliasAnalysis(analysis);
  c10::RegistrationHandleRAII definition = dispatcher.registerDef(std::move(parsed), "torchtap");
  const c10::OperatorHandle op =
      dispatcher.findSchemaOrThrow(name.name.c_str(), name.overload_name.c_str());
  state_ = std::make_shared<State>(State{std::move(definition), op, std::nullopt});
}

Definition::Definition(std::string_view schema, Handler kernel, DispatchKey key)
    : Definition(schema, c10::AliasAnalysisKind::FROM_SCHEMA, std::move(kernel), key) {}

Definition::Definition(std::string_view schema, c10::AliasAnalysisKind analysis, Handler kernel,
                       DispatchKey key)
    : Definition(schema, analysis) {
  state_->kernel.emplace(c10::toString(op().operator_name()), key, std::move(kernel));
}

const c10::OperatorHandle& Definition::op() const { return state_->op; }

Values Definition::operator()(Values arguments) const {
  return call_with_defaults(op(), std::move(arguments));
}

Values call_operator(std::string_view op, Values arguments) {
  return call_with_defaults(operator_named(op), std::move(arguments));
}

Values call_operator(std::string_view op, c10::DispatchKeySet keys, Values arguments) {
  const c10::OperatorHandle handle = operator_named(op);
  complete_arguments(handle.schema(), arguments);
  redispatch_at(handle, keys, arguments);
  return arguments;
}

}  // namespace torchtap
