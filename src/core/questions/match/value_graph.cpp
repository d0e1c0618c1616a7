#include "core/questions/match/value_graph.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/escape.h"
#include "base/text/strings.h"
#include "core/model/storage_versions.h"

namespace torchtap::questions::match {
namespace {

using replay::Operand;
using replay::Step;

constexpr size_t kMaxValues = size_t{1} << 20;
// Of one argument. A cache that is filled row by row has as many as it has rows.
constexpr size_t kMaxProducers = 64;
constexpr size_t kMaxViewChain = 6;

// A rank's main process is the first that computes. A launcher only starts the others.
uint64_t main_process_of(const RunChoice& run, Progress& progress) {
  Reader reader(run.path);
  std::map<uint64_t, ProcessInfo> computing;
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    const ProcessInfo& process = call->header().process;
    if (call->at(Level::kOp) && !is(*call, Trait::kKeepsValues) &&
        run.rank.value_or(process.rank) == process.rank &&
        run.selection.origin.pid.value_or(process.pid) == process.pid) {
      computing.try_emplace(process.key(), process);
    }
  }
  if (computing.empty()) {
    cannot_tell(in_quotes(run.path) + " has no call that computes" +
                (run.rank ? " in that rank" : "") + "; check the trace, and any --rank or --pid");
  }
  return std::ranges::min_element(computing, {},
                                  [](const auto& item) {
                                    return std::pair(static_cast<uint64_t>(item.second.rank),
                                                     item.second.start_unix_ns);
                                  })
      ->first;
}

class GraphBuilder {
 public:
  GraphBuilder(std::vector<RunValue>& values, const std::set<CallKey>* selected)
      : values_(values), selected_(selected) {}

  void add(const Step& step, size_t position) {
    const Call& call = step.call;
    if (step.kind == Step::Kind::kNoOperator) {
      for (const StoredPiece& piece : call.stored) arrive(step, piece);
    }
    if (step.kind == Step::Kind::kView) note_view(call);
    const bool leaves = is(call, Trait::kReadsOut) || call.event() == EventKind::kReturned ||
                        call.event() == EventKind::kExported;
    const bool computes = step.kind == Step::Kind::kRun || step.kind == Step::Kind::kStored;
    if (!leaves && !computes && !stores_gradient(call)) return;

    const std::vector<CallTensor> inputs = input_tensors(call);
    std::vector<std::vector<ValueId>> producers(inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!step.inputs[index].is_read) continue;
      producers[index] = read(step, position, index, inputs[index], computes);
      if (!leaves && step.kind != Step::Kind::kView) continue;
      for (const ValueId id : producers[index]) values_[id].is_output = true;
    }
    if (!computes) return;
    const std::vector<CallTensor> outputs = output_tensors(call);
    for (size_t index = 0; index < step.products.size(); ++index) {
      const Step::Product& product = step.products[index];
      const bool is_result = product.values->access == Access::kResult;
      const CallTensor& tensor = (is_result ? outputs : inputs)[product.values->tensor];
      RunValue value = make_value(step, position, index, product.operand, *product.values);
      for (size_t input = 0; input < inputs.size(); ++input) {
        if (!feeds(call, inputs[input], tensor) || producers[input].empty()) continue;
        value.inputs.insert(value.inputs.end(), producers[input].begin(), producers[input].end());
        if (const View* view = views_.find(call.inputs[input].id)) {
          value.views.insert(value.views.end(), view->calls.begin(), view->calls.end());
        }
      }
      describe_product(step, product, value);
      const ValueId id = keep(std::move(value));
      if (is_result && index == 0 && call.phase() == Phase::kForward) results_.push_back(id);
      versions_.write((product.result ? outputs[*product.result] : tensor).memory(call), {{id}});
    }
  }

  // Decides which values are outputs, and drops from the comparison those that lead to none.
  void finish() {
    std::vector<bool> used(values_.size());
    for (const RunValue& value : values_) {
      for (const ValueId input : value.inputs) used[input] = true;
    }
    for (const ValueId id : results_) {
      RunValue& value = values_[id];
      value.is_output |=
          !used[id] && (id == results_.back() || (!value.is_source && value.count() > 1));
    }
    // With filters, the last values that pass them stand for the outputs.
    std::vector<bool> leads(values_.size());
    std::vector<bool> leads_to_compared(values_.size());
    for (size_t id = values_.size(); id-- > 0;) {
      RunValue& value = values_[id];
      leads[id] = leads[id] || value.is_output;
      value.is_compared &= leads[id];
      if (selected_ != nullptr) {
        value.is_output =
            value.is_compared && !value.is_source && (value.is_output || !leads_to_compared[id]);
      }
      for (const ValueId input : value.inputs) {
        leads[input] = leads[input] || leads[id];
        leads_to_compared[input] =
            leads_to_compared[input] || leads_to_compared[id] || value.is_compared;
        // Equal tokens do not show that the logits were equal, so those must match themselves.
        values_[input].is_output |= leads[id] && !value.is_float && values_[input].is_float;
      }
    }
  }

 private:
  struct Writers {
    std::vector<ValueId> values;
    bool arrived = false;  // Stored data has replaced them, and no call has read it yet.
  };

  struct View {
    std::vector<CallKey> calls;  // The last few that led to it.
    std::string base_name;
  };

  std::vector<ValueId> producers_of(const Memory& memory, bool& arrived) {
    std::vector<ValueId> found;
    versions_.visit(memory, [&](const auto& version) {
      arrived |= version.value.arrived;
      for (const ValueId id : version.value.values) {
        if (found.size() < kMaxProducers) found.push_back(id);
      }
    });
    return found;
  }

  void arrive(const Step& step, const StoredPiece& piece) {
    if (piece.footprint.empty()) return;
    const auto as_words = [](const std::vector<int64_t>& numbers) {
      return Words(reinterpret_cast<const Word*>(numbers.data()), numbers.size());
    };
    const Memory memory{
        step.key_of(piece),
        Region(piece.item_bytes, static_cast<int64_t>(piece.begin / piece.item_bytes),
               as_words(piece.sizes), as_words(piece.strides))};
    bool arrived = false;
    versions_.write(memory, {producers_of(memory, arrived), true});
  }

  std::vector<ValueId> read(const Step& step, size_t position, size_t index,
                            const CallTensor& tensor, bool computes) {
    const Memory memory = tensor.memory(step.call);
    bool arrived = false;
    std::vector<ValueId> producers = producers_of(memory, arrived);
    const auto& [operand, is_read, is_written, summary] = step.inputs[index];
    if ((!arrived && !producers.empty()) || (!computes && producers.empty()) || !operand ||
        summary == nullptr) {
      return producers;
    }
    RunValue value = make_value(step, position, index, *operand, *summary);
    value.enters = true;
    const View* view = views_.find(step.call.inputs[index].id);
    if (view != nullptr && value.name.empty()) value.name = view->base_name;
    value.moves = !producers.empty();
    value.is_source =
        std::ranges::all_of(producers, [&](ValueId id) { return values_[id].is_source; });
    value.inputs = std::move(producers);
    const ValueId id = keep(std::move(value));
    // The piece may have been a little larger than the tensor.
    versions_.erase_if(memory.storage, [](const Writers& writers) {
      return writers.arrived && writers.values.empty();
    });
    versions_.write(memory, {{id}});
    return {id};
  }

  RunValue make_value(const Step& step, size_t position, size_t index, const Operand& operand,
                      const TensorValues& summary) const {
    const Call& call = step.call;
    RunValue value{call.key, position, static_cast<uint32_t>(index)};
    value.op = hash_text(call.op().name);
    value.line = call.origin().line_hash();
    value.step = call.context.step;
    value.sizes.assign(operand.geometry.sizes.begin(), operand.geometry.sizes.end());
    if (operand.is_complex()) value.sizes.push_back(2);
    value.dtype = operand.dtype;
    if (const TensorName* name = call.name_of(summary)) value.name = name->name;
    value.values = summary;
    value.values.count = operand.reals();
    value.is_float = operand.is_float();
    value.is_compared = summary.checked() && !summary.has(TensorValues::kUninitialised) &&
                        value.count() != 0 &&
                        (selected_ == nullptr || selected_->contains(call.key));
    return value;
  }

  void describe_product(const Step& step, const Step::Product& product, RunValue& value) {
    const Call& call = step.call;
    std::ranges::sort(value.inputs);
    value.inputs.erase(std::ranges::unique(value.inputs).begin(), value.inputs.end());
    value.moves = is(call, Trait::kRearranges) && !value.inputs.empty();
    value.is_random = call.random_state != 0;
    value.is_source =
        (value.moves || value.inputs.empty()) &&
        std::ranges::all_of(value.inputs, [&](ValueId id) { return values_[id].is_source; });
    value.is_output = stores_gradient(call);
    if (call.phase() != Phase::kOptimizer) return;
    value.is_output = product.values->has(TensorValues::kParameter);
    value.is_compared &= value.is_output;
    // Of the several writes to a parameter in one step, only the last counts.
    for (const ValueId input : value.inputs) {
      RunValue& earlier = values_[input];
      if (value.is_output && !earlier.enters && earlier.step == value.step &&
          earlier.values.access == Access::kWritten &&
          earlier.values.has(TensorValues::kParameter) && !earlier.is_source) {
        earlier.is_output = earlier.is_compared = false;
      }
    }
  }

  void note_view(const Call& call) {
    if (call.inputs.empty() || !call.finished()) return;
    const View* earlier = views_.find(call.inputs[0].id);
    View view = earlier != nullptr ? *earlier : View();
    if (view.calls.size() == kMaxViewChain) view.calls.erase(view.calls.begin());
    if (!is(call, Trait::kDetaches)) view.calls.push_back(call.key);
    if (const TensorName* name = call.input_name(0)) view.base_name = name->name;
    for (const TensorRef& output : call.outputs) {
      if (output.storage == call.inputs[0].storage) views_[output.id] = view;
    }
  }

  ValueId keep(RunValue value) {
    if (values_.size() == kMaxValues) {
      cannot_tell("a run has over a million tensors; record a few steps of each, with --steps");
    }
    values_.push_back(std::move(value));
    return static_cast<ValueId>(values_.size() - 1);
  }

  std::vector<RunValue>& values_;
  const std::set<CallKey>* selected_;
  StorageVersions<Writers> versions_;
  RecentMap<View> views_;         // By tensor id.
  std::vector<ValueId> results_;  // The first of each forward call.
};

}  // namespace

ValueGraph read_value_graph(const RunChoice& run, Progress& progress) {
  ValueGraph graph;
  graph.source = {run.path, [key = main_process_of(run, progress)](const ProcessInfo& process) {
                    return process.key() == key;
                  }};
  Selection selection = run.selection;
  selection.origin.rank.reset();
  selection.origin.pid.reset();
  const bool filters = selection.has_filter() || selection.has_range();
  std::set<CallKey> selected;
  if (filters) {
    Listing(run.path, selection).visit(progress, [&](const Entry& entry) {
      selected.insert(entry.call->key);
      return true;
    });
  }
  GraphBuilder builder(graph.values, filters ? &selected : nullptr);
  graph.warnings = graph.source.read(progress, [&](const Step& step, size_t position) {
    builder.add(step, position);
    return true;
  });
  builder.finish();
  return graph;
}

}  // namespace torchtap::questions::match
