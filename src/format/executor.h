// How the core, which knows no torch, has torch run the operators of a replay. The two are compiled
// apart and perhaps by different compilers, so only plain data crosses, and no exception.
//
// A function that can fail returns null or a message, which is valid until the session's next call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/words.h"

namespace torchtap::format {

struct ExecutorSession;
struct ExecutorStorage;  // One counted reference to a storage of torch's.

struct ExecutorTensor {
  ExecutorStorage* storage;
  int64_t offset;  // In elements.
};

// Arguments or results as a trace encodes them (values.h), and where each tensor among them lies.
struct ExecutorValues {
  const Word* words;
  size_t word_count;
  const ExecutorTensor* tensors;
  size_t tensor_count;
};

struct ExecutorRequest {
  const char* name;      // "aten::add"
  const char* overload;  // "Tensor", or empty
  ExecutorValues arguments;
  uint64_t settings;  // Packed Settings and KernelModes. 0 leaves them as they are.
  bool grad_enabled;
  const uint8_t* random_state;  // If it is empty, the generator is used as it is.
  size_t random_bytes;
};

enum class ExecutorFailure : uint8_t {
  kRaised,
  kNotImplemented,
  kRefused,  // The operator is unknown, may not be run, or does not take such arguments.
};

// The caller owns the references to the results' storages. The rest is the session's.
struct ExecutorReply {
  ExecutorValues results;
  const uint8_t* random_state;  // After the call, if the request had one.
  size_t random_bytes;
  ExecutorFailure failure;
};

struct ExecutorTable {
  // A session puts torch's settings and generators back as it closes. Use it on one thread.
  ExecutorSession* (*open)();
  void (*close)(ExecutorSession* session);
  // The name of a dtype, so that the core can check that it agrees with the trace. Null if none.
  const char* (*dtype_name)(ExecutorSession* session, uint8_t dtype);
  const char* (*find_device)(ExecutorSession* session, const char* name, uint64_t* device);

  // `device` is a packed DeviceCode. On the host, the address is `misalignment` past an aligned
  // one.
  const char* (*allocate)(ExecutorSession* session, uint64_t device, uint64_t bytes,
                          uint64_t misalignment, ExecutorStorage** storage);
  void (*release)(ExecutorStorage* storage);
  uint64_t (*size_of)(ExecutorStorage* storage);
  uint8_t* (*host_address)(ExecutorStorage* storage);  // Null if it is on a device.
  // Copies between a storage and the host, and waits for that.
  const char* (*copy)(ExecutorSession* session, ExecutorStorage* storage, uint64_t offset,
                      uint8_t* host, uint64_t bytes, bool to_host);

  const char* (*run)(ExecutorSession* session, const ExecutorRequest* request,
                     ExecutorReply* reply);
};

}  // namespace torchtap::format
