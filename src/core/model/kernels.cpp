#include "core/model/kernels.h"

#include <algorithm>
#include <unordered_set>

#include "core/model/module_path.h"

namespace torchtap::model {
namespace {

constexpr size_t kNoPart = SIZE_MAX;

// A part has one of these if any of its operators does. The other traits tell how an operator's
// arguments relate to its result, and a kernel's arguments are not its operators'.
constexpr Traits kInheritedTraits = bit_of(Trait::kCanFlipSign) | bit_of(Trait::kSpreadsValues) |
                                    bit_of(Trait::kLoss) | bit_of(Trait::kSoftmax) |
                                    bit_of(Trait::kTestsFinite) | bit_of(Trait::kLogarithm) |
                                    bit_of(Trait::kExponential);
// A part has one of these if its last operator does.
constexpr Traits kTraitsOfResult =
    bit_of(Trait::kCompares) | bit_of(Trait::kPicksLargest) | bit_of(Trait::kPicksSmallest);

}  // namespace

KernelParts::KernelParts(const Call& call) : call_(call) {
  const std::optional<Fusion>& fusion = call.origin().fusion;
  if (!is_kernel(call) || !fusion || call.raised()) return;
  const std::vector<Parameter>& parameters = call.op().parameters;
  const std::vector<CallTensor> inputs = input_tensors(call);
  std::vector<std::optional<uint32_t>> tensors(parameters.size());
  for (uint32_t index = 0; index < inputs.size(); ++index) {
    tensors[static_cast<size_t>(inputs[index].parameter - parameters.data())] = index;
  }
  const auto tensor_of = [&](uint32_t parameter) {
    return parameter < tensors.size() ? tensors[parameter] : std::nullopt;
  };
  writers_.assign(inputs.size(), kNoPart);
  for (const FusedWrite& write : fusion->writes) {
    const std::optional<uint32_t> written = tensor_of(write.parameter);
    if (!written) break;
    writers_[*written] = parts_.size();
    Part& part = parts_.emplace_back(Part{*written, {}});
    for (const uint32_t parameter : write.reads) {
      if (const auto read = tensor_of(parameter)) part.reads.push_back(*read);
    }
  }
  // The parts are of use only if they account for all that the kernel writes.
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].written != (writers_[index] != kNoPart)) parts_.clear();
  }
  before_.resize(inputs.size());
  after_.resize(inputs.size());
  for (const TensorValues& values : call.values) {
    if (values.access == Access::kResult) continue;
    (values.access == Access::kRead ? before_ : after_)[values.tensor] = &values;
  }
}

Call KernelParts::as_call(size_t part) const {
  Call call = call_;
  call.values.clear();
  for (const uint32_t read : parts_[part].reads) {
    if (const TensorValues* values = (writers_[read] < part ? after_ : before_)[read]) {
      call.values.emplace_back(*values).access = Access::kRead;
    }
  }
  if (const TensorValues* values = after_[parts_[part].tensor]) call.values.push_back(*values);
  call.part = static_cast<uint32_t>(part);
  Traits last = 0;
  for (const FusedOp* op : fused_ops(call_, call.part)) {
    last = traits_by_name(op->op);
    call.part_traits |= last & kInheritedTraits;
  }
  call.part_traits |= last & kTraitsOfResult;
  return call;
}

std::vector<bool> KernelParts::sources_of(size_t written) const {
  if (parts_.empty() || writers_[written] == kNoPart) return {};
  std::vector<bool> sources(writers_.size());
  // By storage, because the result of `cat` is written through views of it.
  std::unordered_set<uint64_t> needed;
  for (size_t part = writers_[written] + 1; part-- > 0;) {
    if (part != writers_[written] && !needed.contains(call_.inputs[parts_[part].tensor].storage)) {
      continue;
    }
    for (const uint32_t read : parts_[part].reads) {
      needed.insert(call_.inputs[read].storage);
      if (writers_[read] >= part) sources[read] = true;
    }
  }
  return sources;
}

std::vector<const FusedOp*> fused_ops(const Call& call, std::optional<uint32_t> part) {
  std::vector<const FusedOp*> ops;
  const std::optional<Fusion>& fusion = call.origin().fusion;
  if (!fusion) return ops;
  if (part && *part < fusion->writes.size()) {
    for (const uint32_t index : fusion->writes[*part].ops) ops.push_back(&fusion->ops[index]);
  } else {
    for (const FusedOp& op : fusion->ops) ops.push_back(&op);
  }
  return ops;
}

std::optional<Origin> counted_origin(const Origin& origin) {
  if (!origin.fusion || origin.fusion->ops.empty()) return std::nullopt;
  const std::vector<FusedOp>& ops = origin.fusion->ops;
  const FusedOp& last = ops.back();
  Origin counted = origin;
  if (last.module && std::ranges::count(ops, last.module, &FusedOp::module) == std::ssize(ops) &&
      *last.module != shown_path(origin.module.value_or(""))) {
    counted.module = last.module;
    counted.module_class = last.module_class;
  }
  const auto on_that_line = [&](const FusedOp& op) {
    return op.source.file == last.source.file && op.source.line == last.source.line;
  };
  if (last.source.file && std::ranges::all_of(ops, on_that_line)) {
    if (last.source.file != origin.file) counted.package_start = 0;
    static_cast<StackFrame&>(counted) = last.source;
    counted.user = last.user;
  }
  return counted;
}

uint64_t fused_flags(const Call& call) {
  uint64_t flags = 0;
  for (const FusedOp* op : fused_ops(call, call.part)) {
    // In `x.abs() != inf` the constant goes no further.
    const bool only_tests =
        (traits_by_name(op->op) & (bit_of(Trait::kCompares) | bit_of(Trait::kTestsFinite))) != 0;
    if (!only_tests || is(call, Trait::kCompares)) flags |= op->flags;
  }
  return flags;
}

}  // namespace torchtap::model
