#include "core/questions/coverage/required_ops.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/output/source_text.h"
#include "core/reader/tensor_text.h"

namespace torchtap::questions::coverage {
namespace {

// Limits on memory. Dynamic shapes, or a scalar that changes each step, keep adding signatures.
constexpr size_t kMaxTallyEntries = 1'000;
constexpr size_t kMaxSignaturesPerOp = 10'000;
constexpr size_t kMaxSignatureBytes = size_t{128} << 20;

void describe_tensors(const Call& call, CallFacts& facts) {
  Strings shapes;
  for_each_tensor(call.arguments->values, [&](const Value& tensor) {
    append_tensor_type(shapes.emplace_back(), tensor, call.header());
  });
  facts.shapes = join(shapes, ", ");
  for (const auto& tensor : dtypes_of(call)) facts.dtypes.push_back(printable(tensor.second));
  sort_unique(facts.dtypes);
}

std::string line_text(std::string_view file, uint32_t line) {
  return concat({printable(file), ":", std::to_string(line)});
}

void tally_caller(const Call& call, RequiredOp& required, uint64_t times) {
  Strings names;
  for (const TensorName* name : call.input_names) {
    if (name != nullptr) names.push_back(printable(name->name));
  }
  sort_unique(names);
  for (const std::string& name : names) required.names.add(name, times);

  const Origin& origin = call.origin();
  if (origin.api) required.apis.add(printable(*origin.api), times);
  if (origin.module) required.modules.add(printable(*origin.module), times);
  if (!origin.file) return;
  required.lines.add(line_text(*origin.file, origin.line), times);
  std::string source = line_text(package_file(origin).value_or(*origin.file), origin.line);
  if (const StackFrame& user = origin.user; user.file) {
    required.user_lines.add(line_text(*user.file, user.line), times);
    if (user.file != origin.file)
      source = concat({line_text(*user.file, user.line), " > ", source});
  }
  required.sources.add(source, times);
}

}  // namespace

void Tally::add(const std::string& text, uint64_t calls) {
  if (const auto known = calls_.find(text); known != calls_.end()) {
    known->second += calls;
  } else {
    (calls_.size() < kMaxTallyEntries ? calls_[text] : others_) += calls;
  }
}

std::vector<std::pair<std::string, uint64_t>> Tally::sorted() const {
  std::vector<std::pair<std::string, uint64_t>> all(calls_.begin(), calls_.end());
  std::ranges::stable_sort(all, std::greater(), [](const auto& entry) { return entry.second; });
  return all;
}

std::string RequiredOp::kernel_name() const {
  return layout.empty() ? full_name() : concat({full_name(), " (", layout, ")"});
}

bool RequiredOp::has_decomposition() const {
  return op != nullptr && (op->has_trait("decomposition") || op->is_implicit_composite());
}

std::vector<const CallSignature*> RequiredOp::sorted_signatures() const {
  std::vector<const CallSignature*> all;
  all.reserve(signatures.size());
  for (const auto& entry : signatures) all.push_back(&entry.second);
  std::sort(all.begin(), all.end(), [](const CallSignature* a, const CallSignature* b) {
    return a->calls != b->calls ? a->calls > b->calls : a->first_index < b->first_index;
  });
  return all;
}

void RequiredOps::count(const Caller& caller, const Call& reached, CallFacts& facts,
                        uint64_t times) {
  if (facts.required == nullptr) {
    const Operator& op = reached.op();
    facts.required = &ops_[{op.dotted_name, facts.layout, facts.verdict.kernel}];
    facts.required->name = printable(op.name);
    facts.required->overload = printable(op.overload);
    facts.required->op = facts.op;
    facts.required->layout = facts.layout;
    facts.required->verdict = facts.verdict;
    if (!facts.verdict.runs()) describe_tensors(reached, facts);
  }
  RequiredOp& required = *facts.required;
  required.calls += times;
  required.setup_calls += caller.call.setup ? times : 0;
  float64_calls_ += facts.has_float64 ? times : 0;
  if (all_signatures_ || required.verdict.lacks())
    count_signature(caller, reached, required, times);
  if (required.verdict.runs()) return;

  for (const std::string& dtype : facts.dtypes) required.dtypes.add(dtype, times);
  if (caller.has_other_sizes) {
    required.shapes.add_other(times);
  } else if (!facts.shapes.empty()) {
    required.shapes.add(facts.shapes, times);
  }
  if (const Operator& op = caller.call.op(); op.dotted_name != reached.op().dotted_name) {
    required.callers.add(printable(catalog::full_name_of(op.name, op.overload)), times);
  }
  tally_caller(caller.call, required, times);
}

void RequiredOps::count_signature(const Caller& caller, const Call& reached, RequiredOp& required,
                                  uint64_t times) {
  std::string key = signature_key(reached);
  const auto known = required.signatures.find(key);
  const bool is_full =
      required.signatures.size() == kMaxSignaturesPerOp || signature_bytes_ > kMaxSignatureBytes;
  if (caller.has_other_sizes || (known == required.signatures.end() && is_full)) {
    unlisted_calls_ += times;
  } else if (known != required.signatures.end()) {
    known->second.calls += times;
  } else {
    // A part is shown with the origin of the program's call, not with that of the stand-in's.
    Call shown = reached;
    shown.context = caller.call.context;
    shown.setup = caller.call.setup;
    CallSignature signature{times, caller.index, call_object(shown, caller.index)};
    signature_bytes_ += key.size() + signature.first_call.size();
    required.signatures.emplace(std::move(key), std::move(signature));
  }
}

std::vector<RequiredOp*> RequiredOps::sorted() {
  std::vector<RequiredOp*> all;
  all.reserve(ops_.size());
  for (auto& entry : ops_) all.push_back(&entry.second);
  std::ranges::stable_sort(all, std::greater(), &RequiredOp::calls);
  return all;
}

}  // namespace torchtap::questions::coverage
