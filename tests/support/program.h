// Writes the trace of a small made-up program on vectors, as `run --values` would. A test names
// each operator and gives its results. The program keeps them in storages, and computes the
// summaries.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "format/file_sink.h"
#include "format/values.h"
#include "support/trace_builder.h"

namespace torchtap::test {

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();

struct Vector {
  TensorRef ref{};
  uint64_t size = 0;
  uint64_t stride = 1;
};

struct Op {
  std::string name;
  std::vector<Vector> inputs;
  double scalar = 0;   // Its last argument.
  uint64_t flags = 0;  // The kOperator flags.
};

class Program {
 public:
  using Numbers = std::vector<double>;

  Program()
      : writer_(std::make_unique<FileSink>(trace_.path(), kProcess, 0, 0),
                {kProcess, 0, vocabulary(), size_t{8} << 20, kRecordedValues}) {}

  // Ends the program, and returns the path of its trace.
  const std::string& path() {
    if (!std::exchange(closed_, true)) writer_.close(CloseReason::kStopped, 1, 0);
    return trace_.path();
  }

  // A tensor that no call has made.
  Vector data(const Numbers& numbers) {
    storages_[++last_id_] = numbers;
    return {{last_id_, last_id_, 0}, numbers.size()};
  }

  Vector compute(const Op& op, const Numbers& result) {
    const Vector made = data(result);
    std::vector<TensorValues> values = reads_of(op);
    values.push_back(summary_of(made, 0, Access::kResult));
    record(op, false, {made}, values);
    return made;
  }

  // Writes the first input, as the operator's schema says unless it is `undeclared`.
  void write(const Op& op, const Numbers& result, bool undeclared = false) {
    std::vector<TensorValues> values = reads_of(op);
    for (size_t index = 0; index < result.size(); ++index) at(op.inputs[0], index) = result[index];
    values.push_back(summary_of(op.inputs[0], 0, Access::kWritten));
    record(op, !undeclared, {op.inputs[0]}, values);
  }

  // `base[first::step][:size]`
  Vector slice(const Vector& base, uint64_t first, uint64_t size, uint64_t step = 1) {
    const auto offset = base.ref.offset + static_cast<int64_t>(first * base.stride);
    const Vector view{{++last_id_, base.ref.storage, offset}, size, base.stride * step};
    record({"aten::slice", {base}, 0, kOperatorKeepsValues}, false, {view}, {});
    return view;
  }

  void item(const Vector& tensor) {
    const Op op{"aten::_local_scalar_dense", {tensor}, 0, kOperatorReadsOut};
    record(op, false, {}, reads_of(op));
  }

 private:
  double& at(const Vector& tensor, size_t index) {
    return storages_[tensor.ref.storage].at(tensor.ref.offset + index * tensor.stride);
  }

  TensorValues summary_of(const Vector& tensor, uint32_t index, Access access) {
    TensorValues values{index, access, TensorValues::State::kChecked, 0, tensor.size};
    Summary& summary = values.summary;
    Numbers finite;
    for (size_t element = 0; element < tensor.size; ++element) {
      const double number = at(tensor, element);
      summary.hash = mix(summary.hash, std::bit_cast<uint64_t>(number));
      summary.nans += std::isnan(number) ? 1 : 0;
      summary.positive_infs += number == kInf ? 1 : 0;
      summary.negative_infs += number == -kInf ? 1 : 0;
      if (!std::isfinite(number)) continue;
      finite.push_back(number);
      summary.sum += number;
      summary.sum_of_squares += number * number;
    }
    if (!finite.empty()) {
      summary.min = std::ranges::min(finite);
      summary.max = std::ranges::max(finite);
    }
    return values;
  }

  std::vector<TensorValues> reads_of(const Op& op) {
    std::vector<TensorValues> values;
    values.reserve(op.inputs.size() + 1);
    for (uint32_t index = 0; index < op.inputs.size(); ++index) {
      values.push_back(summary_of(op.inputs[index], index, Access::kRead));
    }
    return values;
  }

  static std::vector<TensorRef> put_vectors(WordBuffer& out, const std::vector<Vector>& tensors) {
    const TensorType type{.flags = TensorType::kHasStrides | TensorType::kHasStorage, .rank = 1};
    std::vector<TensorRef> refs;
    for (const Vector& tensor : tensors) {
      out.append(std::array{value_head(Tag::kTensor, type.pack()), tensor.size, tensor.stride});
      refs.push_back(tensor.ref);
    }
    return refs;
  }

  void record(const Op& op, bool mutates, const std::vector<Vector>& results,
              const std::vector<TensorValues>& values) {
    const Word number = std::hash<std::string>()(op.name) + op.inputs.size();
    WordBuffer definition;
    definition.push(number);
    put_text(definition, op.name);
    put_text(definition, "");
    definition.push(op.inputs.size() + 1);
    for (size_t index = 0; index <= op.inputs.size(); ++index) {
      put_text(definition, index < op.inputs.size() ? "input" + std::to_string(index) : "alpha");
      definition.push(mutates && index == 0 ? kParameterMutated : 0);
    }
    definition.push(op.flags);

    WordBuffer signature;
    signature.append(std::array{number, static_cast<Word>(Role::kKernel)});
    const std::vector<TensorRef> inputs = put_vectors(signature, op.inputs);
    put_float(signature, op.scalar);
    writer_.begin(definition.words(), {signature.words(), inputs, ++time_ns_});
    signature.clear();
    signature.push(kResultIsOp);
    const std::vector<TensorRef> outputs = put_vectors(signature, results);
    writer_.end({signature.words(), outputs, ++time_ns_}, {.values = values});
  }

  TemporaryTrace trace_;
  StreamWriter writer_;
  std::map<uint64_t, Numbers> storages_;
  uint64_t last_id_ = 0;
  uint64_t time_ns_ = 0;
  bool closed_ = false;
};

}  // namespace torchtap::test
