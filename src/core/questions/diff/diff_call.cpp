#include "core/questions/diff/diff_call.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <string_view>

#include "core/model/touched_memory.h"
#include "core/reader/signature_cache.h"
#include "core/reader/value_reader.h"

namespace torchtap::questions {
namespace {

uint64_t hash_of(std::string_view text) { return std::hash<std::string_view>()(text); }

// Appends the tensors among `words`, and returns a hash of the rest. Devices are left out.
uint64_t split_tensors(Words words, const Call& call, const std::vector<TensorRef>& refs,
                       bool with_memory, std::vector<DiffTensor>& tensors) {
  tensors.clear();
  uint64_t hash = 0;
  for (ValueReader reader(words); !reader.done();) {
    const Value value = reader.value();
    if (value.tag == Tag::kTensor) {
      DiffTensor& tensor = tensors.emplace_back();
      tensor.dtype = call.header().dtypes.hash(value.tensor().dtype);
      tensor.shape = hash_words(value.sizes(), value.sizes().size());
      if (with_memory) tensor.memory = memory_of(call, value, refs[tensors.size() - 1]);
    } else if (value.tag == Tag::kDtype) {
      hash = mix(hash, call.header().dtypes.hash(value.operand));
    } else if (value.tag != Tag::kDevice) {
      hash = hash_words(value.body, mix(hash, value_head(value.tag, value.operand)));
    }
  }
  return hash;
}

// For min, max, mean and root mean square: the difference, and the scale to compare it with.
std::array<std::array<double, 2>, 4> gaps(const TensorValues& left, const TensorValues& right) {
  const auto rms = [](const TensorValues& values) {
    return values.norm() / std::sqrt(std::max(1.0, static_cast<double>(values.finite())));
  };
  const auto gap = [](double a, double b) { return a == b ? 0 : std::fabs(a - b); };
  const Summary& a = left.summary;
  const Summary& b = right.summary;
  const double bound = std::max({-a.min, a.max, -b.min, b.max});
  const double size = std::max(rms(left), rms(right));
  return {{{gap(a.min, b.min), bound},
           {gap(a.max, b.max), bound},
           {gap(left.mean(), right.mean()), size},
           {gap(rms(left), rms(right)), size}}};
}

bool same_counts(const TensorValues& left, const TensorValues& right) {
  return left.count == right.count && left.summary.nans == right.summary.nans &&
         left.summary.positive_infs == right.summary.positive_infs &&
         left.summary.negative_infs == right.summary.negative_infs;
}

// The summary of a part says nothing about that of a whole tensor, which an older trace has.
bool comparable(const TensorValues& left, const TensorValues& right) {
  return left.summarised() && right.summarised() && left.checked() == right.checked();
}

}  // namespace

bool DiffCall::counts(const Call& call, bool values) {
  if (call.compiling() || !call.finished()) return false;
  if (!values) return call.at(Level::kOp);
  if (call.interrupted()) return false;
  if (is(call, Trait::kReadsOut)) return !call.values.empty();
  return call.at(Level::kOp) && !is(call, Trait::kKeepsValues);
}

void DiffCall::assign(const Call& from, bool values, bool with_memory) {
  const Origin& origin = from.origin();
  key = from.key;
  thread_local SignatureCache<uint64_t> op_hashes;
  thread_local SignatureCache<std::pair<uint64_t, uint64_t>> origin_hashes;
  op = op_hashes.get(*from.arguments, [&] { return hash_of(from.op().dotted_name); });
  step = from.context.step;
  time_ns = from.start_ns;
  random_state = values ? from.random_state : 0;
  reads_out = is(from, Trait::kReadsOut);
  arguments = split_tensors(from.arguments->values, from, from.inputs, with_memory, inputs);
  scalars = split_tensors(from.results->values, from, from.outputs, with_memory, outputs);
  if (reads_out && values) scalars = 0;  // The argument's summary stands for the result.
  scalars += from.raised() ? 1 : 0;
  if (!values && (from.recomputed() || from.interrupted())) {
    // Checkpointing may stop inside any call that it repeats, which then has no results.
    scalars = 0;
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
    const bool unsure = is(from, Trait::kCollective) || is(from, Trait::kUpdatesRunningStatistics);
    const auto arguments_used = unsure ? input_tensors(from) : std::vector<CallTensor>();
    for (const TensorValues& found : from.values) {
      if (found.access == Access::kResult) {
        outputs[found.tensor].values = found;
      } else if (found.access == Access::kRead) {
        inputs[found.tensor].values = found;
      }
      const bool written =
          found.access == Access::kWritten && (!unsure || arguments_used[found.tensor].written);
      if (written || (reads_out && found.access == Access::kRead)) {
        DiffTensor& output = outputs.emplace_back(inputs[found.tensor]);
        output.values = found;
        output.written = !reads_out;
      }
    }
  }

  uint64_t exact = mix(op, scalars);
  bool all_known = values && !is(from, Trait::kCollective);
  for (const DiffTensor& output : outputs) {
    exact = mix(exact + output.dtype + output.place, output.shape ^ output.values.summary.hash);
    all_known = all_known && (output.values.summarised() || &output != &outputs.back());
  }
  if (!all_known) {
    exact = mix(exact, arguments);
    for (const DiffTensor& input : inputs) exact = mix(exact + input.dtype, input.shape);
  }
  const auto [module_path, line] = origin_hashes.get(origin.serial + 1, [&] {
    const std::string_view file = origin.file.value_or("");
    return std::pair(origin.module ? hash_of(*origin.module) : 0,
                     hash_of(file.substr(file.rfind('/') + 1)) + origin.line);
  });
  module = mix(module_path, static_cast<uint64_t>(from.phase()));
  const uint64_t role = from.recomputed() ? 1 : hash_of(from.context.node_name.value_or(""));
  keys = {exact, mix(mix(op, module), line ^ role), mix(op, module + (from.recomputed() ? 1 : 0))};
}

bool Comparer::same(const DiffTensor& left, const DiffTensor& right) const {
  if (left.shape != right.shape || (!tolerance_ && left.dtype != right.dtype)) return false;
  const TensorValues& a = left.values;
  const TensorValues& b = right.values;
  if (!comparable(a, b)) return true;
  // The same rows, written to other places, leave another tensor. A mask and a list of numbers
  // can select the same place, which their hashes do not show.
  if (left.written && right.written && left.masked == right.masked && left.place != right.place) {
    return false;
  }
  if (a.summary.hash == b.summary.hash && left.dtype == right.dtype) return true;
  return tolerance_ && same_counts(a, b) && std::ranges::all_of(gaps(a, b), [&](const auto& gap) {
           return gap[0] <= tolerance_->absolute + tolerance_->relative * gap[1];
         });
}

bool Comparer::same_results(const DiffCall& left, const DiffCall& right) const {
  return left.op == right.op && left.scalars == right.scalars &&
         std::ranges::equal(left.outputs, right.outputs,
                            [this](const auto& a, const auto& b) { return same(a, b); });
}

double Comparer::distance(const DiffCall& left, const DiffCall& right) {
  double largest = 0;
  for (size_t index = 0; index < std::min(left.outputs.size(), right.outputs.size()); ++index) {
    const TensorValues& a = left.outputs[index].values;
    const TensorValues& b = right.outputs[index].values;
    if (!comparable(a, b) || a.has(TensorValues::kUninitialised) ||
        b.has(TensorValues::kUninitialised)) {
      continue;
    }
    if (!same_counts(a, b)) return std::numeric_limits<double>::infinity();
    for (const auto& [gap, size] : gaps(a, b)) {
      if (gap > 0 && size > 0) largest = std::max(largest, gap / size);
    }
  }
  return largest;
}

}  // namespace torchtap::questions
