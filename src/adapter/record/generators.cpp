#include "adapter/record/generators.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

#include <array>

#include "adapter/compat/torch_internals.h"
#include "adapter/device/tensor_memory.h"
#include "base/words.h"

namespace torchtap::adapter {

std::optional<at::Generator> generator_of(std::span<const c10::IValue> arguments) {
  std::optional<c10::Device> device;
  for (const c10::IValue& value : arguments) {
    if (value.isGenerator() && value.toGenerator().defined()) return value.toGenerator();
    if (value.isDevice()) device = value.toDevice();
    if (value.isTensor() && !device) device = device_of(*value.unsafeToTensorImpl());
  }
  if (!device || device->is_cpu()) return at::detail::getDefaultCPUGenerator();
  if (device->is_meta()) return std::nullopt;
  try {
    return at::globalContext().defaultGenerator(*device);
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

uint64_t hash_of_state(const at::Generator& generator) {
  if (generator.device().is_cpu()) {
    auto* impl = dynamic_cast<at::CPUGeneratorImpl*>(generator.unsafeGetGeneratorImpl());
    if (impl == nullptr) return 0;
    const at::mt19937_data_pod state = impl->engine().data();
    // Normal samples are drawn in pairs, and the second is cached for the next draw.
    return hash_words(std::array<Word, 6>{state.state_[0], state.state_[1], state.state_[2],
                                          static_cast<Word>(state.left_),
                                          impl->next_float_normal_sample().has_value(),
                                          impl->next_double_normal_sample().has_value()});
  }
  try {
    return mix(generator.current_seed(), generator.get_offset());
  } catch (const c10::Error&) {
    return 0;
  }
}

std::vector<uint8_t> state_of(const at::Generator& generator) {
  const QuietOperators quiet;
  return bytes_of_tensor(generator.get_state());
}

}  // namespace torchtap::adapter
