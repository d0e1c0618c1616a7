#include "core/questions/coverage/coverage.h"

#include <algorithm>
#include <utility>

#include "core/catalog/arguments.h"
#include "core/output/json.h"
#include "core/reader/tensor_text.h"

namespace torchtap::questions::coverage {
namespace {

using catalog::concat;
using catalog::counted;
using catalog::Kernel;
using catalog::printable;
using catalog::Strings;

// Programs with dynamic shapes, or a scalar that changes each step, have no end of signatures.
constexpr size_t kMostTexts = 1'000;
constexpr size_t kMostSignaturesPerOp = 10'000;
constexpr size_t kMostSignatureBytes = size_t{128} << 20;
constexpr size_t kLargestTree = 200'000;

std::string full_name(const Call& call) {
  return printable(catalog::full_name_of(call.op().name, call.op().overload));
}

// "aten::mkldnn_rnn_layer" for its backward. Empty for an operator that is no backward.
std::string_view forward_name(std::string_view name) {
  const size_t suffix = name.find("_backward");
  return suffix != std::string_view::npos ? name.substr(0, suffix) : std::string_view();
}

// A profiler's marker has no tensor, and a meta tensor is the same beside any device.
bool involves_device(const Call& call) {
  bool found = !call.finished() || call.raised();
  const auto look = [&](const Value& tensor) {
    found = found || call.header().device_types[tensor.tensor().device.type] != "meta";
  };
  for_each_tensor(call.arguments->values, look);
  if (!found) for_each_tensor(call.results->values, look);
  return found;
}

void tally_tensors(const Call& call, Need& need) {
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
  if (!shapes.empty()) need.shapes.add(catalog::join(shapes, ", "));
  catalog::sort_unique(dtypes);
  for (const std::string& dtype : dtypes) need.dtypes.add(dtype);
}

void tally_origin(const Call& call, Need& need) {
  const Origin& origin = call.origin();
  if (origin.api) need.apis.add(printable(*origin.api));
  if (origin.module) need.modules.add(printable(*origin.module));
  if (origin.file) {
    need.lines.add(concat({printable(*origin.file), ":", std::to_string(origin.line)}));
  }
}

}  // namespace

void Tally::add(const std::string& text) {
  if (const auto known = calls_.find(text); known != calls_.end()) {
    ++known->second;
  } else {
    ++(calls_.size() < kMostTexts ? calls_[text] : others_);
  }
}

std::vector<std::pair<std::string, uint64_t>> Tally::sorted() const {
  std::vector<std::pair<std::string, uint64_t>> all(calls_.begin(), calls_.end());
  std::stable_sort(all.begin(), all.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  return all;
}

bool Need::has_decomposition() const {
  return op != nullptr && (op->has_trait("decomposition") || op->is_implicit_composite());
}

std::vector<const CallSignature*> Need::sorted_signatures() const {
  std::vector<const CallSignature*> all;
  all.reserve(signatures.size());
  for (const auto& entry : signatures) all.push_back(&entry.second);
  std::sort(all.begin(), all.end(), [](const CallSignature* a, const CallSignature* b) {
    return a->calls != b->calls ? a->calls > b->calls : a->first_index < b->first_index;
  });
  return all;
}

Coverage::Coverage(const std::string& path, const catalog::Backend& backend, bool all_signatures)
    : listing_(path,
               [] {
                 Selection selection;
                 selection.level = Level::kAll;
                 return selection;
               }()),
      backend_(backend),
      cpu_(backend.catalog().find_key("CPU")),
      all_signatures_(all_signatures) {}

bool Coverage::read(size_t budget) {
  while (const Entry* entry = listing_.next(budget)) {
    const Call& call = *entry->call;
    // Ids fall only from one tree, or one part of a huge tree, to another.
    if (!tree_.empty() &&
        (call.depth == 0 || call.id <= tree_.back().call.id || tree_.size() == kLargestTree)) {
      walk_tree();
    }
    Node& node = tree_.emplace_back();
    node.call = call;
    node.index = entry->index;
  }
  if (listing_.done()) walk_tree();
  return !listing_.done();
}

Coverage::Judged& Coverage::judge(const Call& call) {
  return judged_.get(*call.arguments, [&] {
    const Operator& op = call.op();
    names_seen_.emplace(op.name);
    Judged judged;
    judged.op = backend_.catalog().find(catalog::full_name_of(op.name, op.overload));
    judged.layout = catalog::layout_of(call);
    judged.verdict = catalog::judge_call(backend_, call);
    judged.cpu_only =
        catalog::is_cpu_choice(backend_, op.name) && judged.verdict.kernel != Kernel::kOwn;
    judged.by_subclass = catalog::is_served_by_subclass(backend_.catalog(), call);
    judged.has_float64 = catalog::has_float64(call);
    return judged;
  });
}

void Coverage::walk_tree() {
  for (Node& node : tree_) link(node);
  for (Node& node : tree_) node.below = visit(node);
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
    node.parent->chose_for_cpu = true;
    judged_by = full_name(node.parent->call);
  } else if (const auto forward = stand_ins_.find(printable(forward_name(call.op().name)));
             forward != stand_ins_.end()) {
    // Autograd calls a backward with nothing above it.
    judged_by = forward->second.judged_by;
  }
  node.replaced = !judged_by.empty();
  if (!node.replaced || call.inner()) return;
  StandIn& stand_in = stand_ins_[full_name(call)];
  stand_in.judged_by = judged_by;
  ++stand_in.calls;
}

Coverage::Below Coverage::visit(const Node& node) {
  const Call& call = node.call;
  const Below above = node.parent != nullptr ? node.parent->below : Below::kOuter;
  if (above == Below::kNothing || (above == Below::kOuter && call.inner()) || node.replaced) {
    return Below::kNothing;
  }
  if (call.marker()) {
    ++compiled_regions_;
    return Below::kOuter;
  }
  // vmap sees the outermost entry of an operator, and a backend the innermost.
  if (node.reentered && !backend_.is_vmap()) return Below::kOuter;

  // `torch.tensor` lifts a new constant and detaches it, and no constant is batched.
  const bool lifts = call.op().name == "aten::lift_fresh";
  const bool follows_lift = std::exchange(just_lifted_, lifts);
  if (backend_.is_vmap() && (lifts || (follows_lift && call.op().name == "aten::detach_"))) {
    return Below::kNothing;
  }

  Judged& judged = judge(call);
  if (judged.by_subclass) return Below::kOuter;
  const Kernel kernel = judged.verdict.kernel;
  const bool implicit = judged.op != nullptr && judged.op->is_implicit_composite();
  const bool composite_on_cpu =
      judged.op != nullptr && cpu_ != nullptr && kernel_of(*judged.op, *cpu_) == Kernel::kComposite;
  const bool taken_apart = call.inner() ? implicit && composite_on_cpu : !call.at(Level::kOp);
  const bool stops_here = kernel == Kernel::kOwn || node.chose_for_cpu ||
                          (backend_.is_vmap() && judged.verdict.lacks());
  if (taken_apart && !stops_here) return call.inner() ? Below::kAll : Below::kOuter;

  if (involves_device(call)) count(node, judged);
  if (kernel == Kernel::kComposite && composite_on_cpu) return Below::kAll;
  // Around a kernel, autograd and the conjugate fallback make calls on any backend.
  return taken_apart || backend_.is_vmap() ? Below::kNothing : Below::kOuter;
}

void Coverage::count(const Node& node, Judged& judged) {
  const Call& call = node.call;
  if (judged.need == nullptr) {
    catalog::Verdict verdict = judged.verdict;
    const std::string forward(forward_name(call.op().name));
    if (judged.cpu_only && verdict.lacks() && !forward.empty() && !names_seen_.contains(forward)) {
      verdict = {Kernel::kUnknown, "PyTorch picks it only on CPU; record the forward pass too"};
    }
    Need& need = needs_[{call.op().dotted_name, judged.layout, verdict.kernel}];
    need.name = printable(call.op().name);
    need.overload = printable(call.op().overload);
    need.op = judged.op;
    need.verdict = std::move(verdict);
    judged.need = &need;
  }
  Need& need = *judged.need;
  ++need.calls;
  float64_calls_ += judged.has_float64 ? 1 : 0;
  if (!need.verdict.runs()) {
    tally_tensors(call, need);
    tally_origin(call, need);
  }
  if (all_signatures_ || need.verdict.lacks()) count_signature(node, need);
}

void Coverage::count_signature(const Node& node, Need& need) {
  const Words words = node.call.arguments->values;
  std::string key(reinterpret_cast<const char*>(words.data()), words.size_bytes());
  if (const auto known = need.signatures.find(key); known != need.signatures.end()) {
    ++known->second.calls;
    return;
  }
  if (need.signatures.size() == kMostSignaturesPerOp || signature_bytes_ > kMostSignatureBytes) {
    ++unlisted_calls_;
    return;
  }
  Numbering numbering;
  Entry entry = numbering.enter(node.call);
  entry.index = node.index;
  CallSignature signature{1, node.index, {}};
  append_json(signature.first_call, entry);
  signature.first_call.pop_back();
  signature_bytes_ += key.size() + signature.first_call.size();
  need.signatures.emplace(std::move(key), std::move(signature));
}

std::vector<Need*> Coverage::needs() {
  std::vector<Need*> all;
  all.reserve(needs_.size());
  for (auto& entry : needs_) all.push_back(&entry.second);
  std::stable_sort(all.begin(), all.end(),
                   [](const Need* a, const Need* b) { return a->calls > b->calls; });
  return all;
}

Strings Coverage::notes() const {
  Strings notes;
  const catalog::Key* key = backend_.key();
  if (key != nullptr && key->device == "MPS" && float64_calls_ > 0) {
    notes.push_back(concat({"MPS has no float64, which is in ", counted(float64_calls_, "call")}));
  }
  if (compiled_regions_ > 0) {
    notes.push_back(
        concat({"kernels that torch.compile generates are not judged, and it ran ",
                counted(compiled_regions_, "time"), "; record with TORCHDYNAMO_DISABLE=1"}));
  }
  uint64_t unseen = 0;
  uint64_t composites = 0;
  for (const auto& [name, need] : needs_) {
    if (need.op == nullptr) continue;
    if (need.verdict.kernel == Kernel::kComposite && need.op->category != "view") ++unseen;
    if (need.verdict.lacks() && backend_.runs_with_composites(*need.op)) ++composites;
  }
  if (unseen > 0 && !saw_inner_ && !backend_.is_vmap() && (key == nullptr || key != cpu_)) {
    notes.push_back(concat({"composite kernels run ", counted(unseen, "operator"),
                            "; to check what they call, record with `torchtap run --inner`"}));
  }
  if (composites > 0) {
    notes.push_back(
        concat({"PyTorch's composite kernels would run ", catalog::with_commas(composites),
                " of the missing on a dispatcher backend; --composites counts them"}));
  }
  return notes;
}

Strings Coverage::warnings() const {
  const catalog::Catalog& catalog = backend_.catalog();
  Strings warnings;
  if (const catalog::OpList* list = backend_.list()) {
    std::vector<catalog::UnknownName> unknown = list->unknown();
    std::erase_if(unknown, [&](const auto& item) {
      return names_seen_.contains(item.name.name) && catalog.overloads(item.name.name).empty();
    });
    warnings = describe_unknown(catalog, list->source(), unknown);
  }
  const auto release = [](std::string_view version) {
    return version.substr(0, version.find('+'));
  };
  for (const ProcessSummary& process : reader().processes()) {
    if (process.torch_version.empty()) continue;
    if (release(process.torch_version) == release(catalog.torch_version())) continue;
    warnings.push_back(
        concat({"the trace is of torch ", printable(process.torch_version), " and the catalog of ",
                catalog.torch_version(), ", which may make other calls for the same program"}));
    break;
  }
  if (all_signatures_ && unlisted_calls_ > 0) {
    warnings.push_back(concat({"there was no room for the signatures of ",
                               counted(unlisted_calls_, "call"), "; record a shorter run"}));
  }
  return warnings;
}

}  // namespace torchtap::questions::coverage
