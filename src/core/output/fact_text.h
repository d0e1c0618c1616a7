// How listings and graphs word a call's names, its exception, its collective, and events.
// Every result is escaped.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/named_memory.h"

namespace torchtap::output {

// "enc.0.weight", "shard of enc.0.weight", or "fc.bias of model 1" in any model but the first.
std::string tensor_name_text(const TensorName& name);

// The same for a tensor of a call, or "view of enc.0.weight". Empty if it has no such name.
// `memory` may be null.
std::string tensor_label(const Call& call, const Value& type, const TensorRef& tensor,
                         const TensorName* name, NamedMemory* memory);

struct LabelledTensor {
  uint64_t number = 0;
  std::string label;
};

// The call's named tensors and the views of such among its arguments, each once and in order.
std::vector<LabelledTensor> labelled_tensors(const Entry& entry, NamedMemory* memory);

// "RuntimeError: " and the first line of the message. Empty if the type is unknown.
std::string error_text(std::string_view type, std::string_view message);

// "0-3, 8". Long lists are cut.
std::string members_text(const Collective& collective);

// "collective 3 of group 0 (ranks 0-1), completed after 1.20ms". Empty if there is none.
std::string collective_text(const Call& call);

// "model", "optimizer_step", "returned", "exported" or "saved_for_backward".
std::string_view event_kind_name(EventKind kind);

struct EventText {
  std::string heading;  // "optimizer 0 (AdamW) steps 4 parameters"
  std::vector<std::string> tensors;

  std::string line() const;
};

// Empty unless the entry is an event.
EventText event_text(const Entry& entry, NamedMemory* memory);

}  // namespace torchtap::output
