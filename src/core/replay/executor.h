// The core's side of format/executor.h: storages that free themselves, and errors as exceptions.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/replay/operand.h"
#include "format/executor.h"

namespace torchtap::replay {

// One call cannot be carried out. The replay goes on with the next.
class CallFailure : public std::runtime_error {
 public:
  CallFailure(ExecutorFailure kind, const std::string& message)
      : std::runtime_error(message), kind_(kind) {}
  ExecutorFailure kind() const { return kind_; }

 private:
  ExecutorFailure kind_;
};

using Storage = std::shared_ptr<ExecutorStorage>;

struct LiveTensor {
  Operand operand;
  Storage storage;
};

// A tensor's bytes on the host: its own, or a copy if it is on a device.
class HostBytes {
 public:
  uint8_t* first() { return copy_.empty() ? first_ : copy_.data(); }

 private:
  friend class Executor;
  Storage keeps_;
  uint8_t* first_ = nullptr;
  std::vector<uint8_t> copy_;
};

struct CallResults {
  std::vector<Word> values;
  std::vector<LiveTensor> tensors;  // They point into `values`.
  std::vector<uint8_t> random_state;
};

// Destroy all storages before it. Its methods throw CallFailure unless they say otherwise.
class Executor {
 public:
  explicit Executor(const ExecutorTable& table) : table_(table), session_(table.open()) {}
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor() { table_.close(session_); }

  // These throw TraceError, if this torch lacks the device, or the call's devices or dtypes.
  DeviceCode find_device(const std::string& name);
  void require_device(DeviceCode device, const SegmentHeader& names);
  void require_support(const Call& call);

  Storage allocate(DeviceCode device, uint64_t bytes, uint64_t misalignment = 0);
  // Room for a tensor at offset 0, whose elements the call does not use.
  Storage allocate_for(const Call& call, const Value& type, DeviceCode device);
  uint64_t size_of(const Storage& storage) const { return table_.size_of(storage.get()); }

  // With `fetch` false, the caller will overwrite all the bytes.
  HostBytes map(const Storage& storage, const Footprint& part, bool fetch = true);
  // Call it after changing mapped bytes.
  void write_back(HostBytes& bytes, const Footprint& part);
  void copy(const Storage& from, const Footprint& part, const Storage& to, uint64_t offset);

  Summary summarise(const LiveTensor& tensor);
  std::vector<double> read(const LiveTensor& tensor);
  std::vector<uint8_t> gather(const LiveTensor& tensor);
  void scatter(std::span<const uint8_t> elements, const Geometry& geometry, const Footprint& part,
               const Storage& storage);
  void perturb(const LiveTensor& tensor, double steps, uint64_t seed);

  // Runs the call's operator, on `values` and the tensors among them.
  CallResults run(const Call& call, Words values, std::span<const ExecutorTensor> tensors,
                  uint64_t settings, std::span<const uint8_t> random_state);

 private:
  Storage own(ExecutorStorage* storage) const { return {storage, table_.release}; }

  const ExecutorTable& table_;
  ExecutorSession* session_;
  std::set<uint64_t> supported_;  // Hashes of devices and dtypes.
};

}  // namespace torchtap::replay
