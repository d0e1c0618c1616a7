#include "core/replay/executor.h"

#include <algorithm>

#include "base/error.h"
#include "base/text/strings.h"
#include "core/reader/tensor_text.h"

namespace torchtap::replay {
namespace {

// torch's messages go on with lists of backends and advice.
std::string first_sentence(std::string_view message) {
  constexpr size_t kMaxBytes = 300;
  const size_t end = std::min({message.find('\n'), message.find(". This could"), kMaxBytes});
  return printable(message.substr(0, end));
}

void succeed(const char* failure) {
  if (failure != nullptr) throw CallFailure(ExecutorFailure::kRaised, first_sentence(failure));
}

}  // namespace

DeviceCode Executor::find_device(const std::string& name) {
  try {
    uint64_t packed = 0;
    if (table_.find_device(session_, name.c_str(), &packed) != nullptr) {
      throw CallFailure(ExecutorFailure::kRefused, "torch knows no such device");
    }
    const DeviceCode device = DeviceCode::unpack(packed);
    map(allocate(device, 1), {0, 1});
    return device;
  } catch (const CallFailure& failure) {
    throw TraceError(concat({"cannot use the device ", quoted(name), ": ", failure.what(),
                             "; if a package provides it, name that with --import"}));
  }
}

void Executor::require_device(DeviceCode device, const SegmentHeader& names) {
  if (!supported_.insert(device.pack()).second) return;
  try {
    allocate(device, 1);
  } catch (const CallFailure& failure) {
    throw TraceError(concat(
        {"the run used the device ", quoted(device_name(device, names)),
         ", which cannot be used here (", failure.what(),
         "); replay on a machine that has it, and name any package that it needs with --import"}));
  }
}

void Executor::require_support(const Call& call) {
  const SegmentHeader& header = call.header();
  const auto require = [&](const Value& tensor) {
    const TensorType type = tensor.tensor();
    if (supported_.insert(mix(header.dtypes.hash(type.dtype), type.dtype)).second) {
      const char* name = table_.dtype_name(session_, type.dtype);
      if (name == nullptr || name != header.dtypes[type.dtype]) {
        throw TraceError(concat({"this torch lacks the dtype ", quoted(header.dtypes[type.dtype]),
                                 "; replay with torch ", printable(header.torch_version)}));
      }
    }
    require_device(type.device, header);
  };
  for_each_tensor(call.arguments->values, require);
  if (call.finished()) for_each_tensor(call.results->values, require);
}

Storage Executor::allocate(DeviceCode device, uint64_t bytes, uint64_t misalignment) {
  ExecutorStorage* storage = nullptr;
  succeed(table_.allocate(session_, device.pack(), bytes, misalignment, &storage));
  return own(storage);
}

Storage Executor::allocate_for(const Call& call, const Value& type, DeviceCode device) {
  const auto footprint =
      geometry_of(type, call.header().element_bytes(type.tensor().dtype), 0).footprint();
  return allocate(device, footprint ? footprint->end : 0);
}

HostBytes Executor::map(const Storage& storage, const Footprint& part, bool fetch) {
  HostBytes bytes;
  if (part.empty()) return bytes;
  if (part.end > size_of(storage)) {
    throw CallFailure(ExecutorFailure::kRefused, "a tensor lies outside its storage");
  }
  bytes.keeps_ = storage;
  if (uint8_t* address = table_.host_address(storage.get())) {
    bytes.first_ = address + part.begin;
    return bytes;
  }
  bytes.copy_.resize(part.bytes());
  if (fetch) {
    succeed(table_.copy(session_, storage.get(), part.begin, bytes.first(), part.bytes(), true));
  }
  return bytes;
}

void Executor::write_back(HostBytes& bytes, const Footprint& part) {
  if (bytes.copy_.empty()) return;
  succeed(
      table_.copy(session_, bytes.keeps_.get(), part.begin, bytes.first(), part.bytes(), false));
}

void Executor::copy(const Storage& from, const Footprint& part, const Storage& to,
                    uint64_t offset) {
  if (part.empty()) return;
  succeed(table_.copy(session_, to.get(), offset, map(from, part).first(), part.bytes(), false));
}

Summary Executor::summarise(const LiveTensor& tensor) {
  return tensor.operand.summarise(map(tensor.storage, tensor.operand.footprint).first());
}

std::vector<double> Executor::read(const LiveTensor& tensor) {
  HostBytes bytes = map(tensor.storage, tensor.operand.footprint);
  std::vector<double> reals(tensor.operand.reals());
  tensor.operand.read(bytes.first(), std::span(reals));
  return reals;
}

std::vector<uint8_t> Executor::gather(const LiveTensor& tensor) {
  return tensor.operand.geometry.gather(map(tensor.storage, tensor.operand.footprint).first());
}

void Executor::scatter(std::span<const uint8_t> elements, const Geometry& geometry,
                       const Footprint& part, const Storage& storage) {
  HostBytes bytes = map(storage, part, part.gaps != 0);
  geometry.scatter(elements, bytes.first());
  write_back(bytes, part);
}

void Executor::perturb(const LiveTensor& tensor, double steps, uint64_t seed) {
  HostBytes bytes = map(tensor.storage, tensor.operand.footprint);
  tensor.operand.perturb(bytes.first(), steps, seed);
  write_back(bytes, tensor.operand.footprint);
}

CallResults Executor::run(const Call& call, Words values, std::span<const ExecutorTensor> tensors,
                          uint64_t settings, std::span<const uint8_t> random_state) {
  const std::string name(call.op().name);
  const std::string overload(call.op().overload == "default" ? "" : call.op().overload);
  const ExecutorRequest request{name.c_str(),
                                overload.c_str(),
                                {values.data(), values.size(), tensors.data(), tensors.size()},
                                settings,
                                call.grad_enabled() == true,
                                random_state.data(),
                                random_state.size()};
  ExecutorReply reply{};
  if (const char* failure = table_.run(session_, &request, &reply)) {
    throw CallFailure(reply.failure, first_sentence(failure));
  }
  const std::span placed(reply.results.tensors, reply.results.tensor_count);
  const auto storages =
      map_to_vector<Storage>(placed, [&](const ExecutorTensor& each) { return own(each.storage); });
  CallResults results{{reply.results.words, reply.results.words + reply.results.word_count},
                      {},
                      {reply.random_state, reply.random_state + reply.random_bytes}};
  for_each_tensor(results.values, [&](const Value& type) {
    const size_t index = results.tensors.size();
    const auto operand = Operand::of(call, type, placed[index].offset, 0);
    if (!operand) throw CallFailure(ExecutorFailure::kRaised, "its result cannot be read");
    results.tensors.push_back({*operand, storages[index]});
  });
  return results;
}

}  // namespace torchtap::replay
