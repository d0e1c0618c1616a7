// The caching allocators of device memory and of pinned memory.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include "streams.h"

namespace sim {

constexpr auto kDeviceType = c10::DeviceType::PrivateUse1;

inline c10::Device the_device() { return {kDeviceType, 0}; }

c10::Allocator* device_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* pointer);

// Once freed, the device block at this address is not reused before the stream has caught up.
void record_stream(const void* pointer, StreamId stream);
// The pinned block at this address is not reused before the mark is reached.
void keep_pinned_until(const void* pointer, Mark mark);

// Moves the storage to a block of that size, with the contents that fit.
void resize_storage(const c10::Storage& storage, size_t bytes);

}  // namespace sim
