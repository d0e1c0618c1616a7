#include "core/questions/replay/trial.h"

#include <algorithm>
#include <map>

#include "core/model/dtypes.h"
#include "format/settings.h"

namespace torchtap::questions::replaying {
namespace {

using replay::LiveTensor;
using replay::Operand;
using replay::Step;

// A copy keeps the offset of a view, which backends often get wrong, unless that wastes this much.
constexpr uint64_t kMaxKeptOffsetBytes = uint64_t{1} << 20;

DeviceCode moved_device(DeviceCode device, const TrialOptions& options) {
  return device.type == options.from.type ? options.to : device;
}

std::vector<Word> moved_arguments(const Call& call, const TrialOptions& options) {
  std::vector<Word> words(call.arguments->values.begin(), call.arguments->values.end());
  const Word* const start = call.arguments->values.data();
  for (const Argument& argument : arguments_of(call)) {
    for (ValueReader reader(argument.words); !reader.done();) {
      Word& head = words[static_cast<size_t>(reader.rest().data() - start)];
      const Value value = reader.value();
      if (value.tag == Tag::kTensor) {
        TensorType type = value.tensor();
        type.device = moved_device(type.device, options);
        head = value_head(Tag::kTensor, type.pack());
      } else if (value.tag == Tag::kDevice) {
        head = value_head(Tag::kDevice,
                          moved_device(DeviceCode::unpack(value.operand), options).pack());
      } else if (value.tag == Tag::kNone && argument.parameter->name == "device" &&
                 call.inputs.empty()) {
        head = value_head(Tag::kDevice, moved_device({}, options).pack());
      }
    }
  }
  return words;
}

// A GPU's default is to convolve in TF32, whose error would hide a kernel's.
uint64_t without_tf32(uint64_t packed) {
  Settings settings = Settings::unpack(packed);
  const uint64_t modes = packed - settings.pack();
  settings.cuda_matmul = settings.cuda_convolution = Float32Mode::kFull;
  return packed == 0 ? 0 : settings.pack() | modes;
}

struct StorageCopy {
  uint64_t begin = UINT64_MAX;  // The byte of the original at which it starts.
  uint64_t end = 0;
  replay::Storage storage;

  LiveTensor tensor(Operand operand) const {
    const uint64_t shift = std::min(begin, operand.geometry.begin);
    operand.geometry.begin -= shift;
    operand.footprint.begin -= shift;
    operand.footprint.end -= shift;
    return {operand, storage};
  }
};

}  // namespace

Trial try_call(const Step& step, const replay::Replayer& replayer, replay::Executor& executor,
               const TrialOptions& options) {
  const Call& call = step.call;
  const auto is_read = [&](const Step::Input& input) {
    return input.is_read || (step.kind == Step::Kind::kView && !is(call, Trait::kTakesTypeOnly));
  };
  const auto is_used = [&](const Step::Input& input) {
    return input.operand && (is_read(input) || input.is_written);
  };
  std::map<uint64_t, StorageCopy> copies;
  const bool counts_from_storage = !argument_named(call, "storage_offset").empty();
  for (const Step::Input& input : step.inputs) {
    if (!input.operand || !is_used(input)) continue;
    const Footprint& part = input.operand->footprint;
    StorageCopy& copy = copies[input.operand->storage];
    const uint64_t begin = part.begin / kMaxKeptOffsetBytes * kMaxKeptOffsetBytes;
    copy.begin = counts_from_storage ? 0 : std::min(copy.begin, begin);
    copy.end = std::max(copy.end, part.end);
  }

  std::vector<replay::Storage> placeholders;
  std::vector<ExecutorTensor> tensors;
  for_each_tensor(call.arguments->values, [&](const Value& type) {
    const Step::Input& input = step.inputs[tensors.size()];
    const DeviceCode device = moved_device(type.tensor().device, options);
    if (!input.operand || !is_used(input)) {
      placeholders.push_back(executor.allocate_for(call, type, device));
      return tensors.push_back({placeholders.back().get(), 0});
    }
    StorageCopy& copy = copies[input.operand->storage];
    if (!copy.storage) copy.storage = executor.allocate(device, copy.end - copy.begin);
    const LiveTensor tensor = copy.tensor(*input.operand);
    if (const auto live = is_read(input) ? replayer.find(*input.operand) : std::nullopt) {
      executor.copy(live->storage, live->operand.footprint, copy.storage,
                    tensor.operand.footprint.begin);
      // A sum in float32 gathers the error of many roundings. Narrower types are summed in float32.
      const double steps = spacing_of(tensor.operand.dtype) <= spacing_of("float32") ? 16 : 1;
      if (options.seed != 0) executor.perturb(tensor, steps, options.seed + tensors.size());
    }
    tensors.push_back({copy.storage.get(), tensor.operand.offset()});
  });

  Trial trial{
      executor.run(call, moved_arguments(call, options), tensors, without_tf32(call.settings), {})};
  trial.difference = replay::difference_in_kind(call, trial.results.values, call.outputs.empty());
  if (!trial.difference.empty()) return trial;
  for (const Step::Product& product : step.products) {
    trial.products.push_back(product.result
                                 ? trial.results.tensors[*product.result]
                                 : copies[product.operand.storage].tensor(product.operand));
  }
  return trial;
}

}  // namespace torchtap::questions::replaying
