#include "adapter/compat/virtual_hook.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

namespace torchtap::adapter {

bool VirtualHook::install(void* object, std::span<const Entry> entries) {
  const Table table = table_in(object);
  const Class* known = classes_.load(std::memory_order_acquire);
  while (known != nullptr && known->original != table && known->copy != table) known = known->next;
  const Table copy = (known != nullptr ? *known : add_class(table, entries)).copy;
  if (copy == nullptr) return false;
  if (copy != table) __atomic_store_n(static_cast<Table*>(object), copy, __ATOMIC_RELEASE);
  return true;
}

VirtualHook::Table VirtualHook::original_table(const void* object) const {
  const Class* known = classes_.load(std::memory_order_acquire);
  while (known->copy != table_in(object)) known = known->next;
  return known->original;
}

[[gnu::noinline]] const VirtualHook::Class& VirtualHook::add_class(Table table,
                                                                   std::span<const Entry> entries) {
  auto* added = new Class{table, nullptr, classes_.load()};
  Dl_info found{};
  void* symbol = nullptr;
  if (::dladdr1(static_cast<const void*>(table), &found, &symbol, RTLD_DL_SYMENT) != 0 &&
      symbol != nullptr) {
    // The symbol starts before the functions, with the address of the type_info among others.
    const std::span whole(static_cast<Table>(found.dli_saddr),
                          static_cast<const ElfW(Sym)*>(symbol)->st_size / sizeof(void*));
    auto* copy = new void*[whole.size()];
    std::ranges::copy(whole, copy);
    copy += table - whole.data();
    for (const Entry& entry : entries) copy[entry.slot] = entry.function;
    added->copy = copy;
  }
  while (!classes_.compare_exchange_weak(added->next, added)) {
  }
  return *added;
}

}  // namespace torchtap::adapter
