#include "core/questions/coverage/coverage.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/catalog/support.h"

namespace torchtap::questions::coverage {
namespace {

// Limits on memory.
constexpr size_t kMaxTreeCalls = 200'000;
constexpr size_t kMaxPendingNodes = 200'000;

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

template <typename Node>
void mark_outwards(Node* node, bool Node::* flag) {
  for (; node != nullptr && !(node->*flag); node = node->parent) node->*flag = true;
}

// torch differentiates most implicit composites through their parts, which such a kernel skips.
bool hides_derivative(const Backend& backend, const Op& op) {
  return !backend.is_in_tree() && !backend.has_own_autograd(op) &&
         backend.judge_directly(op).kernel == Kernel::kOwn &&
         autograd_support(backend.catalog(), op) == "composite";
}

bool has_same_line(const Call& a, const Call& b) {
  return a.origin().line == b.origin().line && a.origin().file == b.origin().file;
}

}  // namespace

Coverage::Coverage(const std::string& path, const Backend& backend, Paths& paths,
                   bool all_signatures)
    : listing_(path, {.level = Level::kAll}),
      backend_(backend),
      paths_(paths),
      cpu_(backend.catalog().find_key("CPU")),
      required_(all_signatures) {}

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
    node.forward_id = entry->forward_id;
  }
  if (listing_.done()) walk_tree();
  return !listing_.done();
}

Coverage::Signature& Coverage::signature_of(const Call& call) {
  return signatures_.get(*call.arguments, [&] {
    names_seen_.emplace(call.op().name);
    return Signature{facts_of(backend_, call)};
  });
}

void Coverage::walk_tree() {
  for (Node& node : tree_) link(node);
  for (Node& node : tree_) node.visible_children = visit(node);
  tree_.clear();
}

void Coverage::link(Node& node) {
  const Call& call = node.call;
  if (const std::optional<uint64_t> id = call.parent) {
    Node* found = std::partition_point(tree_.data(), &node,
                                       [&](const Node& other) { return other.call.id < *id; });
    if (found != &node && found->call.id == *id) node.parent = found;
  }
  if (node.parent != nullptr && !call.inner()) {
    node.parent->has_outer_child = true;
    if (signature_of(call).facts.reads_values) mark_outwards(node.parent, &Node::reads_values);
  }
  if (node.parent != nullptr && node.parent->call.op().dotted_name == call.op().dotted_name) {
    node.parent->reentered = node.parent->reentered || !call.inner();
    if (!call.inner()) mark_outwards(node.parent, &Node::has_reentry);
    node.replaced = node.parent->replaced;
    return;
  }
  if (!signature_of(call).facts.cpu_only) return;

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
  if (visible == Visible::kPython && has_same_line(call, node.parent->call)) return visible;
  if (visible == Visible::kNone || (visible != Visible::kAll && call.inner()) ||
      replace_backward(node) || node.replaced) {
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

  Signature& signature = signature_of(call);
  const CallFacts& facts = signature.facts;
  if (facts.by_subclass) return Visible::kOuter;
  if (takes_own_path(node, facts) && follow_path(node, signature)) {
    return Visible::kPython;
  }

  const Kernel kernel = facts.verdict.kernel;
  const bool implicit = facts.op != nullptr && facts.op->is_implicit_composite();
  const bool composite_on_cpu = facts.op != nullptr && is_composite_on_cpu(*facts.op);
  const bool decomposed = call.inner() ? implicit && composite_on_cpu : !call.at(Level::kOp);
  const bool stops_here = kernel == Kernel::kOwn || node.has_cpu_only_child ||
                          (backend_.is_vmap() && facts.verdict.lacks());
  if (decomposed && !stops_here) return call.inner() ? Visible::kAll : Visible::kOuter;

  if (involves_device(call)) count(node, signature, doubt_about(node, facts));
  if (kernel == Kernel::kComposite && composite_on_cpu) return Visible::kAll;
  // Autograd and the conjugate fallback make calls around the kernel, which any backend would see.
  return decomposed || backend_.is_vmap() ? Visible::kNone : Visible::kOuter;
}

bool Coverage::takes_own_path(const Node& node, const CallFacts& facts) {
  // The stand-in has only torch's own operators, and dense tensors.
  if (!backend_.has_own_paths() || facts.op == nullptr || facts.op->schema.space != "aten" ||
      !facts.layout.empty() || is_bookkeeping(facts.op->name) || !involves_device(node.call)) {
    return false;
  }
  const Kernel kernel = backend_.judge_directly(*facts.op).kernel;
  const bool implicit = facts.op->is_implicit_composite();
  if (!implicit && kernel != Kernel::kComposite) return false;

  // It has no autocast, mode, transform or subclass either. What those did is in the trace, which
  // serves better unless it shows a kernel that only the CPU has.
  const bool is_handled = node.has_reentry || (facts.has_wrapper && node.has_outer_child);
  if (!is_handled || node.has_cpu_only_child) return true;
  if (implicit && kernel == Kernel::kComposite) judged_on_cpu_.insert(full_name(node.call));
  return false;
}

bool Coverage::follow_path(const Node& node, Signature& signature) {
  const Call& call = node.call;
  std::optional<FoundPath>& found = signature.paths[call.grad_enabled() == false ? 1 : 0];
  if (!found) found = paths_.find(call);
  // `cumprod_backward` looks for zeros first. The recorded children took the branch for real
  // values.
  const bool branch_is_recorded =
      node.reads_values && !node.has_cpu_only_child && !call.at(Level::kOp);
  if (found->path == nullptr) return paths_.is_collecting() && !branch_is_recorded;

  Path& path = *found->path;
  if (path.reads_values && branch_is_recorded) return false;
  if (path.reads_values) value_readers_.insert(full_name(call));
  calls_sharing_paths_ += found->is_shared ? 1 : 0;
  count_parts(node, found->is_shared, path.forward);
  if (!path.forward.failure.empty()) return true;

  const Node* end = std::find_if(&node + 1, &std::as_const(tree_).back() + 1,
                                 [&](const Node& next) { return next.call.depth <= call.depth; });
  const std::span<const Node> subtree(&node, end);
  uint64_t graph = 0;
  for (const Node& nested : subtree) graph = add_to_graph(graph, nested.call);
  if (graph == path.graph) return true;
  const auto pending = std::make_shared<PendingBackward>(PendingBackward{*found, call});
  for (const Node& nested : subtree) {
    if (nested.call.nodes > 0) pending_[nested.call.id] = pending;
  }
  while (pending_.size() > kMaxPendingNodes) pending_.erase(pending_.begin());
  return true;
}

bool Coverage::replace_backward(const Node& node) {
  const Call& call = node.call;
  const bool is_outermost =
      call.depth == 0 && call.phase() == Phase::kBackward && !call.recomputed();
  const auto found =
      is_outermost && node.forward_id ? pending_.find(*node.forward_id) : pending_.end();
  if (found == pending_.end()) return false;
  if (PendingBackward& pending = *found->second; !std::exchange(pending.counted, true)) {
    pending.forward.context = call.context;
    const Node forward{pending.forward, node.index};
    Signature& signature = signature_of(forward.call);
    if (hides_derivative(backend_, *signature.facts.op)) {
      count(forward, signature,
            "torch has no derivative for the backend's own kernel of this composite; register it "
            "for autograd too, or in backend YAML list it under `autograd:`");
    } else {
      count_parts(forward, pending.found.is_shared, pending.found.path->backward);
    }
  }
  // The engine sums a tensor's gradients inside the node that gives the last of them.
  return !one_of(call.op().name, {"aten::add", "aten::add_"});
}

// Why a call that no path was found for cannot be judged. Empty if it can.
std::string Coverage::doubt_about(const Node& node, const CallFacts& facts) const {
  const std::string forward(forward_name(node.call.op().name));
  if (facts.cpu_only && facts.verdict.lacks() && !forward.empty() &&
      !names_seen_.contains(forward)) {
    return "PyTorch chooses this operator only on the CPU; record the forward pass too";
  }
  if (!backend_.has_own_paths() || facts.op == nullptr ||
      facts.verdict.kernel != Kernel::kComposite) {
    return {};
  }
  const Op& op = *facts.op;
  const bool is_seen =
      node.call.header().has(kRecordedInner) && !node.has_cpu_only_child && is_composite_on_cpu(op);
  const bool is_view =
      op.category == "view" && backend_.judge("aten::as_strided", "default").runs();
  if (is_seen || is_view || is_bookkeeping(op.name) || backend_.has_device_code(op) ||
      backend_.forwarded_to(op) != nullptr ||
      (facts.has_wrapper && node.has_outer_child && !node.has_cpu_only_child)) {
    return {};
  }
  constexpr std::string_view kDoubt = "what its composite kernel calls is not known, because ";
  if (op.schema.space != "aten" || !facts.layout.empty()) {
    return concat({kDoubt,
                   facts.layout.empty() ? "only torch's own operators" : "only dense tensors",
                   " are run again; record with `torchtap run --inner`"});
  }
  if (node.has_reentry && !node.has_cpu_only_child) {
    return concat({kDoubt, "it ran under autocast or a mode; record without them"});
  }
  return concat({kDoubt, paths_.obstacle().empty()
                             ? "the trace has too many distinct calls; record a shorter run"
                             : std::string_view(paths_.obstacle())});
}

bool Coverage::is_composite_on_cpu(const Op& op) const {
  return cpu_ != nullptr && kernel_of(op, *cpu_) == Kernel::kComposite;
}

void Coverage::count_parts(const Node& node, bool is_shared, Parts& parts) {
  ++parts.calls;
  for (Part& part : parts.parts) {
    required_.count({node.call, node.index, is_shared}, part.call, part.facts, part.count);
  }
  if (parts.failure.empty()) return;
  count(node, signature_of(node.call),
        "its path cannot be followed to the end on a stand-in device: " + parts.failure);
}

void Coverage::count(const Node& node, Signature& signature, std::string doubt) {
  CallFacts& facts = doubt.empty() ? signature.facts : signature.unknown;
  if (!doubt.empty() && facts.required == nullptr) {
    facts = {signature.facts.op, signature.facts.layout, {Kernel::kUnknown, std::move(doubt)}};
  }
  required_.count({node.call, node.index}, node.call, facts, 1);
  if (facts.verdict.lacks()) ++blocked_directly_[facts.required];
}

std::vector<PlanStep> Coverage::plan() {
  BlockedCalls blocked;
  for (const auto& [required, calls] : blocked_directly_) {
    blocked[{Need{required->kernel_name()}}] += calls;
  }
  for (const Path& path : paths_.all()) {
    for (const Parts* parts : {&path.forward, &path.backward}) {
      std::set<Need> needs;
      for (const Part& part : parts->parts) {
        if (part.facts.required == nullptr || !part.facts.verdict.lacks()) continue;
        Need need{part.facts.required->kernel_name()};
        need.insert(need.end(), part.composites.begin(), part.composites.end());
        needs.insert(std::move(need));
      }
      if (!needs.empty()) blocked[{needs.begin(), needs.end()}] += parts->calls;
    }
  }
  Decompositions decompositions;
  for (const RequiredOp* required : required_ops()) {
    if (required->decomposition_lacks) {
      decompositions[required->kernel_name()] = *required->decomposition_lacks;
    }
  }
  return plan_kernels(blocked, decompositions);
}

Strings Coverage::notes() {
  Strings notes;
  const Key* key = backend_.key();
  if (key != nullptr && key->device == "MPS" && required_.float64_calls() > 0) {
    notes.push_back(concat({"MPS does not support float64, which is used in ",
                            counted(required_.float64_calls(), "call")}));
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
  for (const RequiredOp* required : required_ops()) {
    const Op* op = required->op;
    if (op == nullptr) continue;
    if (required->verdict.kernel == Kernel::kComposite && op->category != "view") ++unchecked;
    if (required->verdict.lacks() && !backend_.has_own_paths() &&
        backend_.runs_with_composites(*op) &&
        backend_.judge(op->name, op->schema.overload).lacks()) {
      ++composites;
    }
  }
  if (backend_.has_own_paths() && !paths_.obstacle().empty()) {
    notes.push_back("the CPU's path was judged, and the backend's may differ, because " +
                    paths_.obstacle());
  }
  if (!judged_on_cpu_.empty()) {
    notes.push_back(
        "these ran under autocast, a mode, a transform or a subclass, so the CPU's path was "
        "judged: " +
        join({judged_on_cpu_.begin(), judged_on_cpu_.end()}, ", "));
  }
  if (!value_readers_.empty()) {
    notes.push_back(
        "these read their tensors' values, and may call other operators for the real ones: " +
        join({value_readers_.begin(), value_readers_.end()}, ", "));
  }
  if (calls_sharing_paths_ > 0) {
    notes.push_back(
        concat({counted(calls_sharing_paths_, "call"), " took the path of another call ",
                "that differs only in sizes and numbers; --shapes runs more of them"}));
  }
  if (unchecked > 0 && backend_.is_meta() && !reader().any_recorded(kRecordedInner)) {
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
  Strings warnings = backend_.warnings(names_seen_);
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
  if (required_.unlisted_calls() > 0) {
    warnings.push_back(
        concat({"the limit on signatures was reached, so the output omits ",
                counted(required_.unlisted_calls(), "call"), "; record a shorter run"}));
  }
  return warnings;
}

}  // namespace torchtap::questions::coverage
