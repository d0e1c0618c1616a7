#include "echo_executor.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "format/value_reader.h"

namespace torchtap::format {

struct ExecutorStorage {
  std::vector<uint8_t> bytes;
  bool on_host = true;
  int references = 1;
};

struct ExecutorSession {
  std::vector<Word> result;
  ExecutorTensor tensor{};
};

}  // namespace torchtap::format

namespace torchtap::test {

using namespace format;

namespace {

constexpr uint64_t kMaxEchoBytes = uint64_t{1} << 16;
// The first of torch's, by their numbers.
constexpr auto kDtypeNames = std::to_array(
    {"uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex32",
     "complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16"});

const char* echo(ExecutorSession* session, const ExecutorRequest* request, ExecutorReply* reply) {
  const ExecutorValues& arguments = request->arguments;
  *reply = {.random_state = request->random_state,
            .random_bytes = request->random_bytes,
            .failure = ExecutorFailure::kNotImplemented};
  size_t tensors = 0;
  for_each_tensor({arguments.words, arguments.word_count}, [&](const Value& tensor) {
    if (tensors++ != 0) return;
    session->result.assign({value_head(Tag::kTensor, tensor.operand)});
    session->result.insert(session->result.end(), tensor.body.begin(), tensor.body.end());
  });
  if (tensors != arguments.tensor_count) std::abort();
  if (tensors == 0) return "it has no tensor";

  session->tensor = arguments.tensors[0];
  ExecutorStorage*& storage = session->tensor.storage;
  if (std::string_view(request->name).ends_with('_')) {
    ++storage->references;
  } else {
    storage = new ExecutorStorage{storage->bytes, storage->on_host};
  }
  reply->results = {session->result.data(), session->result.size(), &session->tensor, 1};
  return nullptr;
}

}  // namespace

constexpr ExecutorTable kEchoExecutor{
    .open = [] { return new ExecutorSession(); },
    .close = [](ExecutorSession* session) { delete session; },
    .dtype_name = [](ExecutorSession* /*session*/, uint8_t dtype) -> const char* {
      return dtype < kDtypeNames.size() ? kDtypeNames[dtype] : nullptr;
    },
    .find_device = [](ExecutorSession* /*session*/, const char* name,
                      uint64_t* device) -> const char* {
      *device = DeviceCode{static_cast<uint8_t>(std::string_view(name) == "cpu" ? 0 : 1)}.pack();
      return nullptr;
    },
    .allocate = [](ExecutorSession* /*session*/, uint64_t device, uint64_t bytes,
                   uint64_t /*misalignment*/, ExecutorStorage** storage) -> const char* {
      if (bytes > kMaxEchoBytes) return "out of memory";
      *storage =
          new ExecutorStorage{std::vector<uint8_t>(bytes), DeviceCode::unpack(device).type == 0};
      return nullptr;
    },
    .release =
        [](ExecutorStorage* storage) {
          if (--storage->references == 0) delete storage;
        },
    .size_of = [](ExecutorStorage* storage) -> uint64_t { return storage->bytes.size(); },
    .host_address =
        [](ExecutorStorage* storage) { return storage->on_host ? storage->bytes.data() : nullptr; },
    .copy = [](ExecutorSession* /*session*/, ExecutorStorage* storage, uint64_t offset,
               uint8_t* host, uint64_t bytes, bool to_host) -> const char* {
      const uint64_t size = storage->bytes.size();
      if (offset > size || bytes > size - offset) return "a tensor lies outside its storage";
      uint8_t* part = storage->bytes.data() + offset;
      std::copy_n(to_host ? part : host, bytes, to_host ? host : part);
      return nullptr;
    },
    .run = echo,
};

}  // namespace torchtap::test
