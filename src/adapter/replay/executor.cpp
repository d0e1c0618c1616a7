// torch's side of a replay: see format/executor.h. It runs each operator through the dispatcher,
// below autograd, and unseen by observers and modes.
#include "format/executor.h"

#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <sys/mman.h>

#include <map>
#include <memory>
#include <string>

#include "adapter/compat/torch_internals.h"
#include "adapter/device/tensor_memory.h"
#include "adapter/record/current_settings.h"
#include "adapter/record/generators.h"
#include "adapter/record/value_encoder.h"
#include "adapter/replay/argument_decoder.h"
#include "format/stored_data.h"

namespace torchtap::format {

struct ExecutorSession {
  // The caller's state.
  Settings settings = adapter::current_settings();
  KernelModes modes = adapter::current_kernel_modes();
  c10::ScalarType cpu_autocast = at::autocast::get_autocast_dtype(c10::kCPU);
  c10::ScalarType cuda_autocast = at::autocast::get_autocast_dtype(c10::kCUDA);
  bool autocast_cache = at::autocast::is_autocast_cache_enabled();
  std::map<const void*, std::pair<at::Generator, at::Tensor>> generators;

  uint64_t applied_settings = 0;
  std::string message;
  adapter::ValueEncoder results;
  std::vector<ExecutorTensor> result_tensors;
  std::vector<uint8_t> random_state;
};

}  // namespace torchtap::format

namespace torchtap::adapter {
namespace {

// Beyond this size a storage may be a data set of which little is used, so it is only reserved.
constexpr uint64_t kReservedBytes = uint64_t{1} << 30;

template <typename Action>
const char* attempt_quietly(ExecutorSession& session, const Action& action) {
  try {
    const c10::InferenceMode normal_tensors(false);
    const QuietOperators quiet;
    action();
    return nullptr;
  } catch (const c10::Error& error) {
    session.message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    session.message = error.what();
  }
  return session.message.c_str();
}

ExecutorStorage* hand_over(c10::intrusive_ptr<c10::StorageImpl> storage) {
  return reinterpret_cast<ExecutorStorage*>(storage.release());
}

at::Tensor bytes_at(uint8_t* host, uint64_t bytes) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(host, c10::kCPU));
  at::Tensor tensor = tensor_on(*storage.unsafeGetStorageImpl(), c10::kByte);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(bytes)});
  return tensor;
}

c10::DataPtr allocate_on_host(uint64_t bytes, uint64_t misalignment) {
  const uint64_t padded = bytes + misalignment;
  std::shared_ptr<void> memory;
  if (bytes < kReservedBytes) {
    const auto owner = std::make_shared<c10::DataPtr>(c10::GetCPUAllocator()->allocate(padded));
    memory = {owner, owner->get()};
  } else {
    void* start = ::mmap(nullptr, padded, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    TORCH_CHECK(start != MAP_FAILED, "cannot reserve ", bytes, " bytes");
    memory = {start, [padded](void* mapped) { ::munmap(mapped, padded); }};
  }
  return {static_cast<uint8_t*>(memory.get()) + misalignment, new std::shared_ptr<void>(memory),
          [](void* owner) { delete static_cast<std::shared_ptr<void>*>(owner); }, c10::kCPU};
}

const char* allocate_storage(ExecutorSession* session, uint64_t device, uint64_t bytes,
                             uint64_t misalignment, ExecutorStorage** storage) {
  return attempt_quietly(*session, [&] {
    const DeviceCode code = DeviceCode::unpack(device);
    const auto type = static_cast<c10::DeviceType>(code.type);
    TORCH_CHECK(
        code.type < c10::COMPILE_TIME_MAX_DEVICE_TYPES && code.index >= -1 && bytes <= INT64_MAX,
        "the device or size is invalid");
    if (type == c10::kCPU) {
      *storage = hand_over(c10::make_intrusive<c10::StorageImpl>(
          c10::StorageImpl::use_byte_size_t(), static_cast<int64_t>(bytes),
          allocate_on_host(bytes, bytes == 0 ? 0 : misalignment % kKeptAlignment),
          c10::GetCPUAllocator(), /*resizable=*/true));
      return;
    }
    const at::Tensor tensor =
        at::empty({static_cast<int64_t>(bytes)}, at::device({type, code.index}).dtype(c10::kByte));
    *storage = hand_over(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(
        tensor.storage().unsafeGetStorageImpl()));
  });
}

const char* copy_storage(ExecutorSession* session, ExecutorStorage* storage, uint64_t offset,
                         uint8_t* host, uint64_t bytes, bool to_host) {
  return attempt_quietly(*session, [&] {
    const uint64_t size = storage_in(storage).nbytes();
    TORCH_CHECK(offset <= size && bytes <= size - offset, "a tensor lies outside its storage");
    const at::Tensor part = tensor_on(storage_in(storage), c10::kByte);
    part.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(bytes)});
    part.unsafeGetTensorImpl()->set_storage_offset(static_cast<int64_t>(offset));
    to_host ? bytes_at(host, bytes).copy_(part) : part.copy_(bytes_at(host, bytes));
  });
}

void apply_request_settings(ExecutorSession& session, uint64_t packed) {
  if (packed == 0) return;
  if (session.applied_settings != packed) apply_settings(Settings::unpack(packed));
  session.applied_settings = packed;
  if (const auto modes = KernelModes::unpack(packed)) apply_kernel_modes(*modes);
  at::autocast::set_autocast_cache_enabled(false);
}

void encode_results(ExecutorSession& session, const c10::FunctionSchema& schema,
                    const torch::jit::Stack& stack, ExecutorReply& reply) {
  ValueEncoder& encoder = session.results;
  encoder.clear();
  for (size_t index = 0; index < stack.size(); ++index) {
    encoder.put(stack[index], meaning_of(schema.returns().at(index)));
  }
  const Words words = encoder.words().words();
  TORCH_CHECK(are_plain_values(words), "its result is not a plain tensor");
  session.result_tensors.clear();
  session.result_tensors.reserve(encoder.tensors().size());
  for (const SeenTensor& tensor : encoder.tensors()) {
    session.result_tensors.push_back(
        {hand_over(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(tensor.storage)),
         tensor.offset});
  }
  reply.results = {words.data(), words.size(), session.result_tensors.data(),
                   session.result_tensors.size()};
}

void run_operator(ExecutorSession& session, const ExecutorRequest& request, ExecutorReply& reply) {
  reply = {.failure = ExecutorFailure::kRefused};
  const auto handle = c10::Dispatcher::singleton().findSchema({request.name, request.overload});
  TORCH_CHECK(handle.has_value(), "this torch has no such operator");
  TORCH_CHECK(computes_on_tensors(*handle), "a replay runs only ATen's operators on tensors");
  torch::jit::Stack stack = decode_arguments(handle->schema(), request.arguments);
  apply_request_settings(session, request.settings);

  std::optional<at::Generator> generator;
  if (handle->hasTag(at::Tag::nondeterministic_seeded)) generator = generator_of(stack);
  if (generator && !session.generators.contains(generator->unsafeGetGeneratorImpl())) {
    session.generators.try_emplace(generator->unsafeGetGeneratorImpl(), *generator,
                                   generator->get_state());
  }
  if (generator && request.random_bytes != 0) {
    session.random_state.assign(request.random_state, request.random_state + request.random_bytes);
    generator->set_state(bytes_at(session.random_state.data(), request.random_bytes));
  }

  reply.failure = ExecutorFailure::kRaised;
  try {
    const c10::AutoGradMode grad_mode(request.grad_enabled);
    handle->callBoxed(stack);
  } catch (const c10::NotImplementedError&) {
    reply.failure = ExecutorFailure::kNotImplemented;
    throw;
  }
  if (generator && request.random_bytes != 0) {
    session.random_state = state_of(*generator);
    reply.random_state = session.random_state.data();
    reply.random_bytes = session.random_state.size();
  }
  encode_results(session, handle->schema(), stack, reply);
}

void close_session(ExecutorSession* session) {
  const std::unique_ptr<ExecutorSession> owned(session);
  attempt_quietly(*session, [&] {
    for (auto& [address, saved] : session->generators) saved.first.set_state(saved.second);
    apply_settings(session->settings);
    apply_kernel_modes(session->modes);
    at::autocast::set_autocast_dtype(c10::kCPU, session->cpu_autocast);
    at::autocast::set_autocast_dtype(c10::kCUDA, session->cuda_autocast);
    at::autocast::set_autocast_cache_enabled(session->autocast_cache);
  });
}

constexpr ExecutorTable kExecutor{
    .open = [] { return new ExecutorSession(); },
    .close = close_session,
    .dtype_name = [](ExecutorSession* session, uint8_t dtype) -> const char* {
      if (dtype >= static_cast<uint8_t>(c10::ScalarType::Undefined)) return nullptr;
      session->message = c10::getDtypeNames(static_cast<c10::ScalarType>(dtype)).first;
      return session->message.c_str();
    },
    .find_device =
        [](ExecutorSession* session, const char* name, uint64_t* device) {
          return attempt_quietly(*session, [&] {
            const c10::Device found{std::string(name)};
            *device = DeviceCode{static_cast<uint8_t>(found.type()), found.index()}.pack();
          });
        },
    .allocate = allocate_storage,
    .release =
        [](ExecutorStorage* storage) { c10::raw::intrusive_ptr::decref(&storage_in(storage)); },
    .size_of = [](ExecutorStorage* storage) -> uint64_t { return storage_in(storage).nbytes(); },
    .host_address = [](ExecutorStorage* storage) -> uint8_t* {
      if (storage_in(storage).device_type() != c10::kCPU) return nullptr;
      return const_cast<uint8_t*>(raw_data_of(storage_in(storage)));
    },
    .copy = copy_storage,
    .run =
        [](ExecutorSession* session, const ExecutorRequest* request, ExecutorReply* reply) {
          return attempt_quietly(*session, [&] { run_operator(*session, *request, *reply); });
        },
};

}  // namespace
}  // namespace torchtap::adapter

extern "C" [[gnu::visibility("default")]] const void* torchtap_executor() {
  return &torchtap::adapter::kExecutor;
}
