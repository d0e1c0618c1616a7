#include "core/model/producers.h"

#include <algorithm>
#include <map>

#include "core/model/kernels.h"
#include "core/model/listing.h"

namespace torchtap::model {
namespace {

// As `x.t_()`, `x.resize_(8)` and `x.set_(y)` do, but not `x.detach_()`.
bool changes_view_in_place(const Call& call) {
  if (!is(call, Trait::kKeepsValues) || call.inputs.empty() || call.outputs.size() != 1 ||
      call.inputs[0].id != call.outputs[0].id) {
    return false;
  }
  return call.inputs[0].storage != call.outputs[0].storage ||
         call.inputs[0].offset != call.outputs[0].offset ||
         !std::ranges::equal(input_tensors(call)[0].type.body, output_tensors(call)[0].type.body);
}

class ProducerSearch {
 public:
  ProducerSearch(std::span<ProducerQuery> queries, NamedMemory& names)
      : names_(names), unanswered_(queries.size()) {
    for (ProducerQuery& query : queries) {
      by_tensor_.emplace(query.tensor, &query);
      by_storage_.emplace(query.memory.storage, &query);
      last_index_ = std::max(last_index_, query.before);
    }
  }

  // False once no later call can change an answer.
  bool add(const Entry& entry) {
    kept_.reset();
    inputs_.clear();
    outputs_.clear();
    const Call& call = *entry.call;
    const auto is_queried = [&](const TensorRef& ref) {
      return by_storage_.contains(storage_key(call, ref));
    };
    if (is(call, Trait::kWritesArguments) && std::ranges::any_of(call.inputs, is_queried)) {
      inputs_ = input_tensors(call);
    }
    for (const Effect& effect : effects_.of(entry, inputs_)) {
      for (auto [at, end] = by_tensor_.equal_range(effect.tensor); at != end; ++at) {
        ProducerQuery& query = *at->second;
        if (query.call && (entry.index >= query.before || effect.kind == Production::kOutside)) {
          continue;
        }
        follow_shape(query, call, effect);
        if (effect.kind != Production::kWritten) answer(query, entry, effect);
      }
      if (effect.kind != Production::kWritten) continue;
      for (auto [at, end] = by_storage_.equal_range(effect.written.storage); at != end; ++at) {
        ProducerQuery& query = *at->second;
        if (entry.index < query.before && query.memory.overlaps(effect.written)) {
          answer(query, entry, effect);
        }
      }
    }
    return entry.index < last_index_ || unanswered_ != 0;
  }

 private:
  // A tensor's shape and storage can change in place, and with them the writes that reach it.
  void follow_shape(ProducerQuery& query, const Call& call, const Effect& effect) {
    const uint64_t storage = query.memory.storage;
    if (effect.kind == Production::kWritten) {
      query.memory = effect.written;
    } else {
      if (inputs_.empty()) inputs_ = input_tensors(call);
      if (outputs_.empty()) outputs_ = output_tensors(call);
      const auto& tensors = effect.kind == Production::kOutside ? inputs_ : outputs_;
      query.memory = tensors[effect.index].memory(call);
    }
    if (query.memory.storage != storage) by_storage_.emplace(query.memory.storage, &query);
  }

  void answer(ProducerQuery& query, const Entry& entry, const Effect& effect) {
    if (!kept_) kept_ = std::make_shared<const NamedEntry>(entry, names_);
    if (!query.call) --unanswered_;
    query.call = kept_;
    query.effect = effect;
  }

  NamedMemory& names_;
  Effects effects_;
  std::multimap<uint64_t, ProducerQuery*> by_tensor_;
  std::multimap<uint64_t, ProducerQuery*> by_storage_;
  uint64_t last_index_ = 0;
  size_t unanswered_;

  // Of the current call, made when first needed.
  std::shared_ptr<const NamedEntry> kept_;
  std::vector<CallTensor> inputs_;
  std::vector<CallTensor> outputs_;
};

}  // namespace

// A listing numbers tensors in order of first appearance, so a new tensor has the next number.
const std::vector<Effect>& Effects::of(const Entry& entry, const std::vector<CallTensor>& inputs) {
  const Call& call = *entry.call;
  effects_.clear();
  for (size_t index = 0; index < entry.inputs.size(); ++index) {
    if (entry.inputs[index] != tensors_seen_) continue;
    effects_.push_back({Production::kOutside, tensors_seen_++, index});
  }
  for_each_write(call, inputs, [&](size_t index, Memory memory) {
    effects_.push_back({Production::kWritten, entry.inputs[index], index, std::move(memory)});
  });
  if (changes_view_in_place(call)) effects_.push_back({Production::kView, entry.outputs[0], 0});
  input_storages_.clear();
  for (size_t index = 0; index < entry.outputs.size(); ++index) {
    if (entry.outputs[index] != tensors_seen_) continue;
    const bool view = is_view(call, call.outputs[index]);
    effects_.push_back({view ? Production::kView : Production::kMade, tensors_seen_++, index});
  }
  return effects_;
}

bool Effects::is_view(const Call& call, const TensorRef& result) {
  // With many results, searching the inputs for each would be quadratic.
  if (call.outputs.size() == 1) {
    return std::ranges::count(call.inputs, result.storage, &TensorRef::storage) != 0;
  }
  if (input_storages_.empty()) {
    for (const TensorRef& input : call.inputs) input_storages_.insert(input.storage);
  }
  return input_storages_.contains(result.storage);
}

const std::vector<Producers::OfInput>& Producers::add(const Entry& entry,
                                                      const std::vector<CallTensor>& inputs,
                                                      uint32_t label) {
  const std::vector<Effect>& effects = effects_.of(entry, inputs);
  for (const Effect& effect : effects) {
    if (effect.kind != Production::kOutside) break;
    // Its storage may have been written through another view before the tensor first appeared.
    tensors_[effect.tensor] = {{{effect.kind}, {effect.kind}}, writes_.forgotten_until()};
  }
  found_.clear();
  for (size_t index = 0; index < inputs.size(); ++index) {
    found_.push_back(is_reused_buffer(*entry.call, inputs[index])
                         ? OfInput{{Production::kOutside}, {Production::kOutside}}
                         : find(*entry.call, inputs[index], entry.inputs[index]));
  }
  for (const Effect& effect : effects) {
    const bool writes = effect.kind == Production::kWritten;
    if (effect.kind == Production::kOutside || (writes && effect.written.region.empty())) continue;
    const Producer producer{effect.kind, label, entry.index};
    if (writes) writes_.write(effect.written, producer);
    tensors_[effect.tensor] = {{producer, producer}, writes_.now()};
  }
  return found_;
}

Producers::OfInput Producers::find(const Call& call, const CallTensor& input, uint64_t number) {
  Tensor& tensor = tensors_[number];
  const bool was_written = writes_.tracks(storage_key(call, *input.ref));
  const auto* version = was_written ? writes_.latest(input.memory(call)) : nullptr;
  if ((version != nullptr ? version->time : writes_.forgotten_until()) > tensor.checked_at) {
    tensor.latest = version != nullptr && !version->merged ? version->value : Producer();
  }
  tensor.checked_at = writes_.now();
  return static_cast<const OfInput&>(tensor);
}

std::vector<std::string> find_producers(const std::string& path, std::span<ProducerQuery> queries,
                                        Progress& progress) {
  Listing listing(path, {});
  ProducerSearch search(queries, listing.follow_names());
  listing.visit(progress, [&](const Entry& entry) { return search.add(entry); });
  return listing.reader().warnings();
}

}  // namespace torchtap::model
