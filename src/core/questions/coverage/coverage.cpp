#include "core/questions/coverage/coverage.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/output/json.h"
#include "core/output/source_text.h"
#include "core/reader/tensor_text.h"

namespace torchtap::questions::coverage {
namespace {

// Limits on memory. Dynamic shapes, or a scalar that changes each step, keep adding signatures.
constexpr size_t kMaxTallyEntries = 1'000;
constexpr size_t kMaxSignaturesPerOp = 10'000;
constexpr size_t kMaxSignatureBytes = size_t{128} << 20;
constexpr size_t kMaxTreeCalls = 200'000;

std::string full_name(const Call& call) {
  return printable(catalog::full_name_of(call.op().name, call.op().overload));
}

// "aten::silu" for "aten::silu_backward". Empty if `name` is not a backward operator.
std::string_view forward_name(std::string_view name) {
  const size_t suffix = name.find("_backward");
  return suffix != std::string_view::npos ? name.substr(0, suffix) : std::string_view();
}

// False for a call with no tensors, such as a profiler's marker, or with only meta tensors. Such a
// call needs no kernel from the backend. A call with no recorded results is assumed to need one.
bool involves_device(const Call& call) {
  bool found = !call.finished() || call.raised();
  const auto check_device = [&](const Value& tensor) {
    found = found || call.header().device_types[tensor.tensor().device.type] != "meta";
  };
  for_each_tensor(call.arguments->values, check_device);
  if (!found) for_each_tensor(call.results->values, check_device);
  return found;
}

void tally_tensors(const Call& call, RequiredOp& required) {
  Strings shapes;
  Strings dtypes;
  const auto add_dtype = [&](const Value& tensor) {
    dtypes.push_back(printable(call.header().dtypes[tensor.tensor().dtype]));
  };
  for_each_tensor(call.arguments->values, [&](const Value& tensor) {
    append_tensor_type(shapes.emplace_back(), tensor, call.header());
    add_dtype(tensor);
  });
  if (shapes.empty() && call.finished()) for_each_tensor(call.results->values, add_dtype);
  if (!shapes.empty()) required.shapes.add(join(shapes, ", "));
  sort_unique(dtypes);
  for (const std::string& dtype : dtypes) required.dtypes.add(dtype);
  Strings names;
  for (const TensorName* name : call.input_names) {
    if (name != nullptr) names.push_back(printable(name->name));
  }
  sort_unique(names);
  for (const std::string& name : names) required.names.add(name);
}

std::string line_text(std::string_view file, uint32_t line) {
  return concat({printable(file), ":", std::to_string(line)});
}

void tally_origin(const Call& call, RequiredOp& required) {
  const Origin& origin = call.origin();
  if (origin.api) required.apis.add(printable(*origin.api));
  if (origin.module) required.modules.add(printable(*origin.module));
  if (!origin.file) return;
  required.lines.add(line_text(*origin.file, origin.line));
  std::string source = line_text(package_file(origin).value_or(*origin.file), origin.line);
  if (const StackFrame& user = origin.user; user.file) {
    required.user_lines.add(line_text(*user.file, user.line));
    if (user.file != origin.file)
      source = concat({line_text(*user.file, user.line), " > ", source});
  }
  required.sources.add(source);
}

}  // namespace

void Tally::add(const std::string& text) {
  if (const auto known = calls_.find(text); known != calls_.end()) {
    ++known->second;
  } else {
    ++(calls_.size() < kMaxTallyEntries ? calls_[text] : others_);
  }
}

std::vector<std::pair<std::string, uint64_t>> Tally::sorted() const {
  std::vector<std::pair<std::string, uint64_t>> all(calls_.begin(), calls_.end());
  std::ranges::stable_sort(all, std::greater(), [](const auto& entry) { return entry.second; });
  return all;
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

Coverage::Coverage(const std::string& path, const Backend& backend, bool all_signatures)
    : listing_(path, {.level = Level::kAll}),
      backend_(backend),
      cpu_(backend.catalog().find_key("CPU")),
      all_signatures_(all_signatures) {}

bool Coverage::read(size_t budget) {
  while (const Entry* entry = listing_.next(budget)) {
    const Call& call = *entry->call;
    // Ids increase within a tree. A smaller id starts a new tree, or a new part of a huge tree.
    if (!tree_.empty() &&
        (call.depth == 0 || call.id <= tree_.back().call.id || tree_.size() == kMaxTreeCalls)) {
      walk_tree();
    }
    Node& node = tree_.emplace_back();
    node.call = call;
    node.index = entry->index;
  }
  if (listing_.done()) walk_tree();
  return !listing_.done();
}

Coverage::CallFacts& Coverage::judge(const Call& call) {
  return facts_.get(*call.arguments, [&] {
    const Operator& op = call.op();
    names_seen_.emplace(op.name);
    CallFacts facts;
    facts.op = backend_.catalog().find(op.name, op.overload);
    facts.layout = layout_of(call);
    facts.verdict = judge_call(backend_, call);
    facts.cpu_only = is_cpu_only(backend_, op.name) && facts.verdict.kernel != Kernel::kOwn;
    facts.by_subclass = is_run_by_subclass(backend_.catalog(), call);
    facts.has_float64 = has_float64(call);
    return facts;
  });
}

void Coverage::walk_tree() {
  for (Node& node : tree_) link(node);
  for (Node& node : tree_) node.visible_children = visit(node);
  tree_.clear();
}

void Coverage::link(Node& node) {
  const Call& call = node.call;
  saw_inner_ = saw_inner_ || call.inner();
  if (const std::optional<uint64_t> id = call.parent) {
    Node* found = std::partition_point(tree_.data(), &node,
                                       [&](const Node& other) { return other.call.id < *id; });
    if (found != &node && found->call.id == *id) node.parent = found;
  }
  if (node.parent != nullptr && node.parent->call.op().dotted_name == call.op().dotted_name) {
    node.parent->reentered = node.parent->reentered || !call.inner();
    node.replaced = node.parent->replaced;
    return;
  }
  if (!judge(call).cpu_only) return;

  std::string judged_by;
  if (node.parent != nullptr) {
    node.parent->has_cpu_only_child = true;
    judged_by = full_name(node.parent->call);
  } else if (const auto forward = cpu_only_ops_.find(printable(forward_name(call.op().name)));
             forward != cpu_only_ops_.end()) {
    // Autograd calls a backward without a parent call, so use the operator judged for its forward.
    judged_by = forward->second.judged_by;
  }
  node.replaced = !judged_by.empty();
  if (!node.replaced || call.inner()) return;
  CpuOnlyOp& cpu_only = cpu_only_ops_[full_name(call)];
  cpu_only.judged_by = judged_by;
  ++cpu_only.calls;
}

Coverage::Visible Coverage::visit(const Node& node) {
  const Call& call = node.call;
  const Visible visible = node.parent != nullptr ? node.parent->visible_children : Visible::kOuter;
  if (visible == Visible::kNone || (visible == Visible::kOuter && call.inner()) || node.replaced) {
    return Visible::kNone;
  }
  if (call.marker()) {
    ++compiled_regions_;
    return Visible::kOuter;
  }
  if (call.op().has(kOperatorKernel)) return Visible::kNone;
  // When an operator is re-entered, vmap sees the outermost call, and a backend sees the innermost.
  if (node.reentered && !backend_.is_vmap()) return Visible::kOuter;

  // `torch.tensor` calls lift_fresh and detach_ on a new constant, which vmap never batches.
  const bool lifts = call.op().name == "aten::lift_fresh";
  const bool follows_lift = std::exchange(just_lifted_, lifts);
  if (backend_.is_vmap() && (lifts || (follows_lift && call.op().name == "aten::detach_"))) {
    return Visible::kNone;
  }

  CallFacts& facts = judge(call);
  if (facts.by_subclass) return Visible::kOuter;
  const Kernel kernel = facts.verdict.kernel;
  const bool implicit = facts.op != nullptr && facts.op->is_implicit_composite();
  const bool composite_on_cpu =
      facts.op != nullptr && cpu_ != nullptr && kernel_of(*facts.op, *cpu_) == Kernel::kComposite;
  const bool decomposed = call.inner() ? implicit && composite_on_cpu : !call.at(Level::kOp);
  const bool stops_here = kernel == Kernel::kOwn || node.has_cpu_only_child ||
                          (backend_.is_vmap() && facts.verdict.lacks());
  if (decomposed && !stops_here) return call.inner() ? Visible::kAll : Visible::kOuter;

  if (involves_device(call)) count(node, facts);
  if (kernel == Kernel::kComposite && composite_on_cpu) return Visible::kAll;
  // Autograd and the conjugate fallback make calls around the kernel, which any backend would see.
  return decomposed || backend_.is_vmap() ? Visible::kNone : Visible::kOuter;
}

void Coverage::count(const Node& node, CallFacts& facts) {
  const Call& call = node.call;
  if (facts.required == nullptr) {
    Verdict verdict = facts.verdict;
    const std::string forward(forward_name(call.op().name));
    if (facts.cpu_only && verdict.lacks() && !forward.empty() && !names_seen_.contains(forward)) {
      verdict = {Kernel::kUnknown,
                 "PyTorch chooses this operator only on the CPU; record the forward pass too"};
    }
    RequiredOp& required = required_ops_[{call.op().dotted_name, facts.layout, verdict.kernel}];
    required.name = printable(call.op().name);
    required.overload = printable(call.op().overload);
    required.op = facts.op;
    required.verdict = std::move(verdict);
    facts.required = &required;
  }
  RequiredOp& required = *facts.required;
  ++required.calls;
  float64_calls_ += facts.has_float64 ? 1 : 0;
  if (!required.verdict.runs()) {
    tally_tensors(call, required);
    tally_origin(call, required);
  }
  if (all_signatures_ || required.verdict.lacks()) count_signature(node, required);
}

void Coverage::count_signature(const Node& node, RequiredOp& required) {
  const Words words = node.call.arguments->values;
  std::string key(reinterpret_cast<const char*>(words.data()), words.size_bytes());
  if (const auto known = required.signatures.find(key); known != required.signatures.end()) {
    ++known->second.calls;
    return;
  }
  if (required.signatures.size() == kMaxSignaturesPerOp || signature_bytes_ > kMaxSignatureBytes) {
    ++unlisted_calls_;
    return;
  }
  Numbering numbering;
  Entry entry = numbering.enter(node.call);
  entry.index = node.index;
  CallSignature signature{1, node.index, {}};
  append_json(signature.first_call, entry);
  signature.first_call.pop_back();  // The newline.
  signature_bytes_ += key.size() + signature.first_call.size();
  required.signatures.emplace(std::move(key), std::move(signature));
}

std::vector<RequiredOp*> Coverage::required_ops() {
  std::vector<RequiredOp*> all;
  all.reserve(required_ops_.size());
  for (auto& entry : required_ops_) all.push_back(&entry.second);
  std::ranges::stable_sort(all, std::greater(), &RequiredOp::calls);
  return all;
}

Strings Coverage::notes() const {
  Strings notes;
  const Key* key = backend_.key();
  if (key != nullptr && key->device == "MPS" && float64_calls_ > 0) {
    notes.push_back(concat(
        {"MPS does not support float64, which is used in ", counted(float64_calls_, "call")}));
  }
  if (compiled_regions_ > 0) {
    notes.push_back(
        concat({"kernels generated by torch.compile are not checked, and compiled code ran ",
                counted(compiled_regions_, "time"), "; record with TORCHDYNAMO_DISABLE=1"}));
  }
  if (const std::string_view windows = reader().windows(); !windows.empty()) {
    notes.push_back(concat({"only steps ", printable(windows),
                            " were recorded, so operators that only other steps use are missed"}));
  }
  uint64_t unchecked = 0;
  uint64_t composites = 0;
  for (const auto& [name, required] : required_ops_) {
    if (required.op == nullptr) continue;
    if (required.verdict.kernel == Kernel::kComposite && required.op->category != "view") {
      ++unchecked;
    }
    if (required.verdict.lacks() && backend_.runs_with_composites(*required.op)) ++composites;
  }
  if (unchecked > 0 && !saw_inner_ && !backend_.is_vmap() && (key == nullptr || key != cpu_)) {
    notes.push_back(concat({"composite kernels run ", counted(unchecked, "operator"),
                            "; to check what they call, record with `torchtap run --inner`"}));
  }
  if (composites > 0) {
    notes.push_back(concat({"PyTorch's composite kernels would run ", with_commas(composites),
                            " of the missing operators on a backend that uses the dispatcher; ",
                            "--composites counts them as supported"}));
  }
  return notes;
}

Strings Coverage::warnings() const {
  const Catalog& catalog = backend_.catalog();
  Strings warnings;
  if (const catalog::OpList* list = backend_.list()) {
    std::vector<catalog::ListItem> unknown = list->unknown();
    std::erase_if(unknown, [&](const auto& item) {
      const std::string name = parse_name(catalog, item.input).name;
      return names_seen_.contains(name) && catalog.overloads(name).empty();
    });
    warnings = describe_unknown(catalog, list->source(), unknown);
  }
  const auto release = [](std::string_view version) {
    return version.substr(0, version.find('+'));
  };
  for (const ProcessSummary& process : reader().processes()) {
    if (process.torch_version.empty()) continue;
    if (release(process.torch_version) == release(catalog.torch_version())) continue;
    warnings.push_back(concat({"the trace is of torch ", printable(process.torch_version),
                               ", but the catalog is of torch ", catalog.torch_version(),
                               ", which may make different calls for the same program"}));
    break;
  }
  if (all_signatures_ && unlisted_calls_ > 0) {
    warnings.push_back(concat({"the limit on signatures was reached, so the output omits ",
                               counted(unlisted_calls_, "call"), "; record a shorter run"}));
  }
  return warnings;
}

}  // namespace torchtap::questions::coverage
