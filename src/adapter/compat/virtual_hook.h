// Replaces virtual functions of single objects, for events that torch offers no callback for.
//
// A hooked object points to a copy of its class's virtual table in which those entries differ. Its
// address, members and typeid stay as they are, and so do all other objects. This relies on the
// Itanium C++ ABI, which GCC and Clang follow. The self-test checks each use.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <span>

#include "base/layers.h"

namespace torchtap::adapter {

// The position of a virtual function in its table. A pointer to it starts with its offset in bytes,
// to which some processors add 1.
template <typename Method>
size_t slot_of(Method method) {
  return std::bit_cast<std::array<size_t, 2>>(method)[0] / sizeof(void*);
}

// Any thread may use it without a lock. Objects may outlive it, so its tables are never freed.
class VirtualHook {
 public:
  struct Entry {
    size_t slot;
    void* function;  // It takes the object as its first argument.
  };

  // Returns false if the size of the object's table is unknown, because no library exports it.
  bool install(void* object, std::span<const Entry> entries);

  // What an object has in that slot now.
  template <typename Function>
  static Function current(const void* object, size_t slot) {
    return reinterpret_cast<Function>(table_in(object)[slot]);
  }
  // What a hooked object had in that slot.
  template <typename Function>
  Function original(const void* object, size_t slot) const {
    return reinterpret_cast<Function>(original_table(object)[slot]);
  }

 private:
  using Table = void* const*;
  struct Class {
    Table original;
    Table copy;  // Null if it could not be made.
    const Class* next;
  };

  // An object starts with the address of its table. Other threads may be calling through it.
  static Table table_in(const void* object) {
    return __atomic_load_n(static_cast<const Table*>(object), __ATOMIC_ACQUIRE);
  }
  Table original_table(const void* object) const;
  const Class& add_class(Table table, std::span<const Entry> entries);

  std::atomic<const Class*> classes_ = nullptr;
};

}  // namespace torchtap::adapter
