#include "adapter/intercept/hooks.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <mutex>
#include <thread>

#include "adapter/intercept/names.h"

namespace torchtap::adapter {

// A hash table from dispatcher entries to operators. It only grows, and is read without a lock.
class OperatorIndex {
 public:
  explicit OperatorIndex(size_t size) : slots_(size) {}

  size_t size() const { return slots_.size(); }

  std::atomic<HookedOperator*>& slot_for(const c10::impl::OperatorEntry* entry) {
    for (size_t position = reinterpret_cast<uintptr_t>(entry) * 0x9e3779b97f4a7c15 >> 40;;
         ++position) {
      std::atomic<HookedOperator*>& slot = slots_[position & (slots_.size() - 1)];
      const HookedOperator* op = slot.load(std::memory_order_acquire);
      if (op == nullptr || op->entry == entry) return slot;
    }
  }

 private:
  std::vector<std::atomic<HookedOperator*>> slots_;
};

namespace {

constexpr c10::DispatchKey kHookKey = c10::DispatchKey::BackendSelect;

constinit std::atomic<OperatorIndex*> operator_index = nullptr;
constinit std::atomic<uint64_t> current_period = 0;
constinit std::atomic<bool> lingering = false;  // See Note [Lingering].

}  // namespace

// See Note [Hooks]. Never destroyed: threads may call operators until the process is gone.
class Hooks {
 public:
  static Hooks& get() {
    static Hooks* const hooks = new Hooks();
    return *hooks;
  }

  void add_request(const OperatorSet* selection) {
    std::unique_lock lock(mutex_);
    if (selection == nullptr && requests_for_all_ > 0) {
      ++requests_for_all_;
      return;
    }
    std::unique_lock registrations(registration_mutex(), std::defer_lock);
    while (!registrations.try_lock()) {
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(20));
      lock.lock();
    }
    if (!installed_) install();
    lingering = false;
    const bool aten_lingered = std::exchange(aten_lingers_, false);
    if (selection != nullptr) {
      requested_.push_back(selection);
      if (aten_lingered) return update_all();
      for (HookedOperator* op : *selection->members_) update(*op);
      for (HookedOperator* op : non_aten_) update(*op);
    } else if (requests_for_all_++ == 0) {
      for (HookedOperator& op : operators_) set_attached(op, true);
      current_period = ++periods_;
    }
  }

  // Never waits for torch's lock, which this thread holds if a kernel's destructor ends a scope.
  void remove_request(const OperatorSet* selection) {
    const std::scoped_lock lock(mutex_);
    if (selection != nullptr) {
      requested_.erase(std::ranges::find(requested_, selection));
    } else if (--requests_for_all_ == 0) {
      current_period = 0;
    }
    if (requests_for_all_ > 0) return;
    const std::unique_lock registrations(registration_mutex(), std::try_to_lock);
    if (!registrations || (selection == nullptr && requested_.empty())) {
      lingering = aten_lingers_ = true;
    } else if (selection != nullptr) {
      for (HookedOperator* op : *selection->members_) update(*op);
      if (requested_.empty()) lingering = true;
    } else {
      update_all();
    }
  }

  void release(const c10::OperatorHandle& handle) {
    const std::scoped_lock lock(mutex_);
    const std::unique_lock registrations(registration_mutex(), std::try_to_lock);
    if (HookedOperator* op = find_operator(handle); op != nullptr && registrations) update(*op);
  }

  void add_selection(OperatorSet& selection) {
    const std::scoped_lock lock(mutex_);
    OperatorSet::Members members;
    for (const std::string& text : selection.patterns_) {
      const OperatorPattern pattern(text);
      const size_t before = members.size();
      for (HookedOperator& op : operators_) {
        if (op.defined && pattern.matches(op.handle.operator_name())) members.push_back(&op);
      }
      if (members.size() == before && !pattern.is_open_ended()) refuse_unknown_operator(text);
    }
    selection.publish(std::move(members));
    selections_.push_back(&selection);
  }

  void remove_selection(OperatorSet& selection) {
    const std::scoped_lock lock(mutex_);
    std::erase(selections_, &selection);
  }

  std::vector<c10::OperatorHandle> defined() {
    const std::scoped_lock lock(mutex_);
    std::vector<c10::OperatorHandle> handles;
    for (const HookedOperator& op : operators_) {
      if (op.defined) handles.push_back(op.handle);
    }
    return handles;
  }

 private:
  // torch calls the listener under its registration lock, and the listener takes `mutex_`. So under
  // `mutex_` the registration lock may be tried, but never waited for.
  struct Listener final : c10::OpRegistrationListener {
    explicit Listener(Hooks& owner) : hooks(&owner) {}
    void onOperatorRegistered(const c10::OperatorHandle& op) override { hooks->define(op, true); }
    void onOperatorDeregistered(const c10::OperatorHandle& op) override {
      hooks->define(op, false);
    }
    Hooks* hooks;
  };

  Hooks()
      : listener_(c10::Dispatcher::singleton().addRegistrationListener(
            std::make_unique<Listener>(*this))) {
    const auto unlock = [] { get().mutex_.unlock(); };
    ::pthread_atfork([] { get().mutex_.lock(); }, unlock, unlock);
  }

  void install() {
    TORCH_CHECK(fallback_of(kHookKey).isFallthrough(),
                "cannot intercept: another copy of torchtap is intercepting in this process; link "
                "extensions with torchtap.extension_flags(), so that there is only one");
    copy_entry_points(boxed_kernel(&on_fallback_call), fallback_of(kHookKey));
    installed_ = true;
    for (const HookedOperator& op : operators_) {
      if (op.defined) take_slot(op);
    }
  }

  // Puts the fallback hook into an operator's slot, and makes the operator's calls skip it.
  static void take_slot(const HookedOperator& op) {
    if (op.entry->hasKernelForDispatchKey(kHookKey)) return;
    set_stops_at(*op.entry, kHookKey, false);
    if (c10::KernelFunction& slot = slot_of(*op.entry, kHookKey); !is_hook(slot)) {
      copy_entry_points(hook_as_fallback(op), slot);
    }
  }

  HookedOperator& operator_for(const c10::OperatorHandle& handle) {
    if (HookedOperator* known = find_operator(handle)) return *known;
    HookedOperator& added = operators_.emplace_back(handle);
    if (indexes_.empty() || 2 * operators_.size() > indexes_.back().size()) {
      OperatorIndex& index =
          indexes_.emplace_back(indexes_.empty() ? 8192 : 2 * indexes_.back().size());
      for (HookedOperator& op : operators_) index.slot_for(op.entry) = &op;
      operator_index = &index;
    } else {
      indexes_.back().slot_for(added.entry) = &added;
    }
    return added;
  }

  void define(const c10::OperatorHandle& handle, bool defined) {
    const std::scoped_lock lock(mutex_);
    HookedOperator& op = operator_for(handle);
    if (defined) {
      op.handle = handle;
      op.defined = true;
      op.aten = handle.operator_name().name.starts_with("aten::");
      op.last_kernel = 0;
      if (!op.aten) non_aten_.push_back(&op);
    }
    for (OperatorSet* selection : selections_) {
      const auto matches = [&](const std::string& pattern) {
        return OperatorPattern(pattern).matches(handle.operator_name());
      };
      if (!std::ranges::any_of(selection->patterns_, matches)) continue;
      OperatorSet::Members members = *selection->members_;
      std::erase(members, &op);
      if (defined) members.push_back(&op);
      selection->publish(std::move(members));
    }
    if (!defined) {
      set_attached(op, false);
      op.defined = false;
      std::erase(non_aten_, &op);
    } else if (installed_) {
      take_slot(op);
      update(op);
    }
  }

  static bool enters_at(const c10::KernelFunction& kernel, decltype(&on_hooked_call) function) {
    return entry_points(kernel)[0] == reinterpret_cast<uintptr_t>(function);
  }

  static bool is_hook(const c10::KernelFunction& kernel) {
    return enters_at(kernel, &on_fallback_call) || enters_at(kernel, &on_hooked_call);
  }

  void update_all() {
    for (HookedOperator& op : operators_) update(op);
  }

  // Under any selection, operators outside ATen are hooked too: see Note [Inner calls].
  void update(HookedOperator& op) {
    const auto has = [&](const OperatorSet* selection) { return selection->has(op); };
    set_attached(op, requests_for_all_ > 0 || (!op.aten && !requested_.empty()) ||
                         std::ranges::any_of(requested_, has));
  }

  void set_attached(HookedOperator& op, bool attached) {
    if (!op.defined) return;
    // A BackendSelect kernel may have been registered over the hook. Reading the slots of all of
    // ATen to find out would evict much of the program's data from the caches.
    if (op.attached && attached && (!op.aten || op.replaces_own_kernel) &&
        !is_hook(slot_of(*op.entry, kHookKey))) {
      change_attachment(op, false);
    }
    if (op.attached != attached) change_attachment(op, attached);
  }

  // See Note [Changing slots while other threads dispatch].
  void change_attachment(HookedOperator& op, bool attached) {
    op.attached = attached;
    c10::KernelFunction& slot = slot_of(*op.entry, kHookKey);
    if (attached && !is_hook(slot) && op.entry->hasKernelForDispatchKey(kHookKey)) {
      replace_own_kernel(op, slot);
    } else if (!attached && std::exchange(op.replaces_own_kernel, false)) {
      restore_own_kernel(op, slot);
    }
    set_stops_at(*op.entry, kHookKey, attached || (!is_hook(slot) && !slot.isFallthrough()));
  }

  // A registered fallthrough is replaced permanently, as the key's fallback is.
  void replace_own_kernel(HookedOperator& op, c10::KernelFunction& slot) {
    op.replaces_own_kernel = !slot.isFallthrough();
    const c10::KernelFunction* saved = op.own_kernel;
    if (op.replaces_own_kernel && (saved == nullptr || identity_of(*saved) != identity_of(slot))) {
      op.own_kernel = &own_kernels_.emplace_back(slot);
    }
    const c10::KernelFunction hook =
        op.replaces_own_kernel ? hook_before_own_kernel(op) : hook_as_fallback(op);
    copy_entry_points(hook, registered_kernels(*op.entry)[kHookKey].front().kernel);
    copy_entry_points(hook, slot);
  }

  // The program may have registered or removed kernels since the hook was attached.
  static void restore_own_kernel(const HookedOperator& op, c10::KernelFunction& slot) {
    if (!op.entry->hasKernelForDispatchKey(kHookKey)) return;
    const auto restore = [&](c10::KernelFunction& kernel) {
      if (enters_at(kernel, &on_hooked_call)) copy_entry_points(*op.own_kernel, kernel);
    };
    for (auto& registered : registered_kernels(*op.entry)[kHookKey]) restore(registered.kernel);
    restore(slot);
  }

  std::mutex mutex_;
  bool installed_ = false;
  bool aten_lingers_ = false;
  size_t requests_for_all_ = 0;
  uint64_t periods_ = 0;
  std::deque<c10::KernelFunction> own_kernels_;
  std::deque<HookedOperator> operators_;
  std::deque<OperatorIndex> indexes_;  // Old ones are kept, as threads may still be reading them.
  std::vector<HookedOperator*> non_aten_;
  std::vector<OperatorSet*> selections_;
  std::vector<const OperatorSet*> requested_;
  // Declared last, because registering it reports all existing operators at once.
  c10::RegistrationHandleRAII listener_;
};

bool HookedOperator::is_composite(c10::DispatchKeySet keys) {
  c10::DispatchKey key = keys.remove(c10::DispatchKey::PythonDispatcher).highestPriorityTypeId();
  // A factory has no backend until BackendSelect picks one. The CPU stands for them all.
  if (key == c10::DispatchKey::Undefined) key = c10::DispatchKey::CPU;
  const uint64_t identity = identity_of(slot_of(*entry, key));
  uint64_t last = last_kernel.load(std::memory_order_relaxed);
  if ((last & ~uint64_t{1}) != identity) [[unlikely]] {
    last = identity + (computed_kernel(*entry, key).composite ? 1 : 0);
    last_kernel.store(last, std::memory_order_relaxed);
  }
  return (last & 1) != 0;
}

HookedOperator* find_operator(const c10::OperatorHandle& handle) {
  OperatorIndex* index = operator_index.load(std::memory_order_acquire);
  if (index == nullptr) return nullptr;
  const c10::impl::OperatorEntry* entry = &entry_of(handle);
  HookedOperator* op = index->slot_for(entry).load(std::memory_order_acquire);
  return op != nullptr && op->entry == entry ? op : nullptr;
}

std::vector<c10::OperatorHandle> defined_operators() { return Hooks::get().defined(); }

OperatorSet::OperatorSet(std::vector<std::string> patterns) : patterns_(std::move(patterns)) {
  Hooks::get().add_selection(*this);
}

OperatorSet::~OperatorSet() { Hooks::get().remove_selection(*this); }

bool OperatorSet::has(const HookedOperator& op) const {
  return std::ranges::binary_search(*members_.load(std::memory_order_acquire), &op, std::less<>());
}

void OperatorSet::publish(Members members) {
  std::ranges::sort(members);
  members_ = versions_.emplace_back(std::make_unique<Members>(std::move(members))).get();
}

HookRequest::HookRequest(std::shared_ptr<const OperatorSet> selection)
    : selection_(std::move(selection)) {
  Hooks::get().add_request(selection_.get());
}

HookRequest::~HookRequest() { Hooks::get().remove_request(selection_.get()); }

void release_if_lingering(const c10::OperatorHandle& handle) {
  if (lingering.load(std::memory_order_relaxed)) [[unlikely]] {
    Hooks::get().release(handle);
  }
}

uint64_t all_hooked_period() { return current_period.load(std::memory_order_relaxed); }

}  // namespace torchtap::adapter
