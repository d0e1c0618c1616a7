#include "core/reader/setup_names.h"

namespace torchtap::reader {
namespace {

// A second model, such as a GAN's discriminator, is first called later in step 0. A run without
// steps would be read whole, so the search ends after this many calls.
constexpr uint64_t kMaxCallsAfterSetup = 50'000;

uint64_t view_hash(const Value& type, const TensorRef& tensor) {
  return hash_words(type.body, mix(tensor.storage, static_cast<uint64_t>(tensor.offset)));
}

}  // namespace

SetupNames::SetupNames(std::span<const StreamFiles* const> streams) {
  for (const StreamFiles* stream : streams) {
    uint64_t ids = 0;
    Warnings ignored;
    StreamReader reader(*stream, Decoder(ids, 0), ignored);
    for (uint64_t later = 0; later < kMaxCallsAfterSetup;) {
      const Call* call = reader.next();
      if (call == nullptr || call->context.step != 0) break;
      if (call->event() == EventKind::kModel) add(*call);
      later += call->setup ? 0 : 1;
    }
  }
}

void SetupNames::add(const Call& event) {
  size_t index = 0;
  for_each_tensor(event.arguments->values, [&](const Value& type) {
    if (const TensorName* name = event.input_name(index)) {
      names_.try_emplace(view_hash(type, event.inputs[index]), *name);
    }
    ++index;
  });
}

void SetupNames::name(Words values, std::span<const TensorRef> tensors,
                      std::vector<const TensorName*>& names) const {
  size_t index = 0;
  for_each_tensor(values, [&](const Value& type) {
    if (const auto found = names_.find(view_hash(type, tensors[index])); found != names_.end()) {
      names.resize(tensors.size());
      names[index] = &found->second;
    }
    ++index;
  });
}

void SetupNames::apply(const std::shared_ptr<const SetupNames>& names, Call& call) {
  names->name(call.arguments->values, call.inputs, call.input_names);
  if (call.finished()) names->name(call.results->values, call.outputs, call.output_names);
  if (call.names_owner != names) call.names_owner = names;
}

}  // namespace torchtap::reader
