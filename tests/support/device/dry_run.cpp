#include "dry_run.h"

#include <mutex>
#include <string>
#include <unordered_map>

#include "host.h"

namespace sim {
namespace {

// Scalars are part of a signature, and an optimizer passes new ones in every step.
constexpr size_t kMostSignatures = 20'000;

class Signature {
 public:
  explicit Signature(const Call& call) {
    add_bytes(&call.op.schema());
    add_bytes(c10::get_default_dtype_as_scalartype());
    for (const c10::IValue& argument : call.arguments) add(argument);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  template <typename Value>
  void add_bytes(Value value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(Value));
  }

  void add_tensor(const at::Tensor& tensor) {
    add_bytes(tensor.scalar_type());
    add_bytes(tensor.unsafeGetTensorImpl()->is_wrapped_number());
    add_bytes(tensor.dim());
    for (const int64_t size : tensor.sizes()) add_bytes(size);
    for (const int64_t stride : tensor.strides()) add_bytes(stride);
  }

  void add(const c10::IValue& value) {
    if (value.isTensor() && value.toTensor().defined()) {
      bytes_ += 't';
      add_tensor(value.toTensor());
    } else if (value.isInt()) {
      bytes_ += 'i';
      add_bytes(value.toInt());
    } else if (value.isDouble()) {
      bytes_ += 'd';
      add_bytes(value.toDouble());
    } else if (value.isList()) {
      bytes_ += '[';
      for (const c10::IValue& item : value.toListRef()) add(item);
      bytes_ += ']';
    } else if (value.isNone() || value.isTensor()) {
      bytes_ += 'n';
    } else {
      bytes_ += c10::str('<', value, '>');
    }
  }

  std::string bytes_;
};

// Keeps the layout and frees the memory.
at::Tensor layout_only(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized()
             ? host_alias(tensor)
             : tensor;
}

std::shared_ptr<const Outcome> try_run(const Call& host) {
  try {
    auto outcome = std::make_shared<Outcome>();
    for (const c10::IValue& result : host.run()) {
      outcome->results.push_back(map_tensors(result, layout_only));
    }
    for (const at::Tensor& tensor : host.written()) outcome->written.push_back(layout_only(tensor));
    return outcome;
  } catch (const c10::Error&) {
    return nullptr;
  }
}

at::Tensor ones_stand_in(const at::Tensor& tensor) { return stand_in(tensor).fill_(1); }

}  // namespace

std::shared_ptr<const Outcome> dry_run(const Call& call) {
  static std::mutex mutex;
  static auto* const known = new std::unordered_map<std::string, std::shared_ptr<const Outcome>>;
  const Signature signature(call);
  {
    const std::lock_guard lock(mutex);
    if (const auto found = known->find(signature.bytes()); found != known->end()) {
      return found->second;
    }
  }
  auto outcome = try_run(call.on_host(stand_in));
  // Zeros are valid indices, but an integer division or an assertion rejects them.
  if (outcome == nullptr) outcome = try_run(call.on_host(ones_stand_in));
  const std::lock_guard lock(mutex);
  if (known->size() >= kMostSignatures) known->clear();
  if (outcome != nullptr) known->emplace(signature.bytes(), outcome);
  return outcome;
}

}  // namespace sim
