#include "core/questions/diff/diff_call.h"

#include <algorithm>
#include <functional>
#include <string_view>

#include "core/model/dtypes.h"
#include "core/model/touched_memory.h"
#include "core/reader/signature_cache.h"
#include "format/value_reader.h"

namespace torchtap::questions {
namespace {

// Fills in the call's `inputs` or `outputs`, and returns a hash of its other arguments or results.
// Devices are left out.
uint64_t split_tensors(const Call& call, bool results, NamedMemory* names, DiffCall& into) {
  std::vector<DiffTensor>& tensors = results ? into.outputs : into.inputs;
  tensors.clear();
  if (results && !call.finished()) return 0;
  uint64_t hash = 0;
  for (ValueReader reader(results ? call.results->values : call.arguments->values);
       !reader.done();) {
    const Value value = reader.value();
    if (value.tag == Tag::kTensor) {
      const size_t index = tensors.size();
      DiffTensor& tensor = tensors.emplace_back();
      tensor.dtype = call.header().dtypes.hash(value.tensor().dtype);
      tensor.shape = hash_words(value.sizes(), value.sizes().size());
      into.devices |= uint64_t{1} << (value.tensor().device.type & 63U);
      if (names == nullptr) continue;
      const TensorRef& ref = (results ? call.outputs : call.inputs)[index];
      tensor.memory = memory_of(call, value, ref);
      tensor.offset = ref.offset;
      tensor.floating = is_floating(call.header().dtypes[value.tensor().dtype]);
      tensor.name = names->holder_of(call, value, ref);
    } else if (value.tag == Tag::kDtype) {
      hash = mix(hash, call.header().dtypes.hash(value.operand));
    } else if (value.tag != Tag::kDevice) {
      hash = hash_words(value.body, mix(hash, value_head(value.tag, value.operand)));
    }
  }
  return hash;
}

std::optional<OutputKind> output_kind(const Call& call) {
  if (!call.is_event()) {
    return is(call, Trait::kReadsOut) ? std::optional(OutputKind::kReadOut) : std::nullopt;
  }
  if (is_save(call)) return OutputKind::kSaved;
  return is_return_of_model(call) ? std::optional(OutputKind::kReturned) : std::nullopt;
}

}  // namespace

bool DiffCall::counts(const Call& call, Basis basis) {
  // How a process group's threads carry out a collective differs from run to run.
  if (call.compiling() || !call.finished() || runs_on_collective_thread(call)) return false;
  if (call.is_event()) return basis.events && !call.values.empty() && output_kind(call);
  if (!basis.values) return call.at(Level::kOp);
  if (call.interrupted()) return false;
  if (is(call, Trait::kReadsOut)) return !call.values.empty();
  return call.at(Level::kOp) && !is(call, Trait::kKeepsValues);
}

uint64_t DiffCall::hash_of_inputs() const {
  uint64_t hash = 0;
  for (const DiffTensor& input : inputs) {
    if (input.read) hash = mix(hash, input.values.summary.hash);
  }
  return hash;
}

void DiffCall::assign(const Call& from, bool values, NamedMemory* names) {
  const Origin& origin = from.origin();
  key = from.key;
  event = from.is_event();
  thread_local SignatureCache<uint64_t> op_hashes;
  thread_local SignatureCache<std::pair<uint64_t, uint64_t>> origin_hashes;
  op = op_hashes.get(*from.arguments, [&] { return hash_text(from.op().name); });
  step = from.context.step;
  time_ns = from.start_ns;
  process = from.process_key();
  phase = from.phase();
  random_state = values ? from.random_state : 0;
  settings = from.settings;
  output = values ? output_kind(from) : std::nullopt;
  raised = from.raised();
  setup = from.setup;
  collective = is(from, Trait::kCollective);
  copies = is(from, Trait::kCopiesToNew) || is(from, Trait::kCopiesInPlace);
  wraps_data = is(from, Trait::kWrapsData);
  seeds_backward = is(from, Trait::kSeedsBackward);
  devices = 0;
  arguments = split_tensors(from, false, names, *this);
  scalars = split_tensors(from, true, names, *this);
  draws_seed = is(from, Trait::kDrawsSeed) && from.op().dotted_name.ends_with(".default") &&
               from.values.size() == 1 && from.values[0].count == 1;
  if (output) scalars = 0;   // The argument's summary stands for the result.
  if (event) arguments = 0;  // Models are numbered within their process.
  if (output == OutputKind::kReturned) op = mix(op, hash_text(from.event_name()));
  if (!values && (from.recomputed() || from.interrupted())) {
    // Checkpointing may stop inside any call that it repeats, which then has no results.
    scalars = 0;
    raised = false;
    outputs.clear();
  }

  if (values) {
    if (const auto part = std::ranges::find_if(from.values, is_indexed_part);
        part != from.values.end()) {
      TouchedMemory touched = touched_memory(from, input_tensors(from), *part);
      inputs[0].memory = std::move(touched.memory);
      inputs[0].place = touched.place;
      inputs[0].masked = touched.masked;
    }
    // For these the recorder also summarises arguments that the call does not change.
    const bool unsure = collective || is(from, Trait::kUpdatesRunningStatistics);
    const auto arguments_used = unsure ? input_tensors(from) : std::vector<CallTensor>();
    for (const TensorValues& found : from.values) {
      if (found.access == Access::kResult) {
        // The values of a written result say which argument it is.
        if (!outputs[found.tensor].written) outputs[found.tensor].values = found;
      } else if (found.access == Access::kRead) {
        inputs[found.tensor].values = found;
        inputs[found.tensor].read = true;
      }
      const bool written =
          found.access == Access::kWritten && (!unsure || arguments_used[found.tensor].written);
      if (!written && !(output && found.access == Access::kRead)) continue;
      // A call returns the argument that it writes, in a new shape if it has resized it.
      const auto returned =
          std::ranges::find(from.outputs, from.inputs[found.tensor].id, &TensorRef::id);
      const bool is_returned = written && returned != from.outputs.end();
      DiffTensor& result =
          is_returned ? outputs[returned - from.outputs.begin()] : outputs.emplace_back();
      if (!is_returned || is_indexed_part(found)) result = inputs[found.tensor];
      result.values = found;
      result.written = written;
    }
  }

  uint64_t exact = mix(op, scalars + (raised ? 1 : 0));
  bool all_known = values && !collective;
  for (const DiffTensor& result : outputs) {
    exact = mix(exact + result.dtype + result.place, result.shape ^ result.values.summary.hash);
    all_known = all_known && (result.values.summarised() || &result != &outputs.back());
  }
  if (!all_known) {
    exact = mix(exact, arguments);
    for (const DiffTensor& input : inputs) exact = mix(exact + input.dtype, input.shape);
  }
  const auto [module_path, line] = origin_hashes.get(origin.serial + 1, [&] {
    const std::string_view file = origin.file.value_or("");
    return std::pair(origin.module ? hash_text(*origin.module) : 0,
                     hash_text(file.substr(file.rfind('/') + 1)) + origin.line);
  });
  module = mix(module_path, static_cast<uint64_t>(from.phase()));
  const uint64_t role = from.recomputed() ? 1 : hash_text(from.context.node_name.value_or(""));
  keys = {exact, mix(mix(op, module), line ^ role), mix(op, module + (from.recomputed() ? 1 : 0))};
}

}  // namespace torchtap::questions
