// Which operators of a recorded program a backend would have to run, and whether it can.
//
// Note [Which calls reach a backend]
// A trace shows how the CPU ran each outermost call: a tree of composites that decompose into other
// operators. Another backend has kernels at other depths of that tree. So each tree is buffered,
// and then walked twice, parents first:
//   1. link() finds each call's parent, and marks operators that PyTorch chose only because the
//      tensors were on the CPU, such as mkldnn's. These say nothing about another backend, so their
//      parent, which made the choice, is judged instead.
//   2. visit() counts the calls that reach the backend. Where the backend has its own kernel, the
//      calls that the CPU decomposed the operator into are skipped. A composite is replaced by the
//      path that it takes on the backend: see paths.h. Where that cannot be found, it is followed
//      into its recorded children, and is unknown if it has none.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/model/listing.h"
#include "core/questions/coverage/kernel_plan.h"
#include "core/questions/coverage/paths.h"
#include "core/questions/coverage/required_ops.h"

namespace torchtap::questions::coverage {

// An operator that PyTorch chooses only on the CPU, and the operator that was judged instead.
struct CpuOnlyOp {
  std::string judged_by;
  uint64_t calls = 0;
};

class Coverage {
 public:
  // `backend` and `paths` must outlive this. While `paths` is collecting, the answer is complete
  // only if it has collected nothing. `all_signatures` is as for RequiredOps.
  Coverage(const std::string& path, const Backend& backend, Paths& paths, bool all_signatures);

  // Reads at most `budget` calls. Returns false at the end of the trace.
  bool read(size_t budget);

  const Backend& backend() const { return backend_; }

  // In descending order of calls.
  std::vector<RequiredOp*> required_ops() { return required_.sorted(); }
  const std::map<std::string, CpuOnlyOp>& cpu_only_ops() const { return cpu_only_ops_; }

  // It uses the decompositions that have been tried so far.
  std::vector<PlanStep> plan();

  // Notes state the limits of the answer. Warnings report problems with the trace or the list.
  Strings notes();
  Strings warnings() const;

  const Reader& reader() const { return listing_.reader(); }

 private:
  // Which children of a call the backend would see: none; only those of Python code that ran
  // inside it, such as a hook for saved tensors; all but the inner calls, which are those that a
  // kernel makes; or all.
  enum class Visible : uint8_t { kNone, kPython, kOuter, kAll };

  struct Signature {
    CallFacts facts;
    CallFacts unknown;                              // For its calls that cannot be judged.
    std::array<std::optional<FoundPath>, 2> paths;  // By whether grad mode is off.
  };

  struct Node {
    Call call;
    uint64_t index = 0;
    std::optional<uint64_t> forward_id;
    Node* parent = nullptr;
    bool reentered = false;     // Autocast or a mode called the same operator again as a child.
    bool has_reentry = false;   // That happened to a call somewhere inside it.
    bool reads_values = false;  // A call somewhere inside it did.
    bool has_outer_child = false;
    bool has_cpu_only_child = false;
    bool replaced = false;  // A CPU-only call, for which another call is judged.
    Visible visible_children = Visible::kNone;
  };

  // The backward pass of one forward call's path.
  struct PendingBackward {
    FoundPath found;
    Call forward;
    bool counted = false;
  };

  Signature& signature_of(const Call& call);
  void walk_tree();
  void link(Node& node);
  Visible visit(const Node& node);
  bool takes_own_path(const Node& node, const CallFacts& facts);
  bool follow_path(const Node& node, Signature& signature);
  bool replace_backward(const Node& node);
  std::string doubt_about(const Node& node, const CallFacts& facts) const;
  bool is_composite_on_cpu(const Op& op) const;
  void count_parts(const Node& node, bool is_shared, Parts& parts);
  void count(const Node& node, Signature& signature, std::string doubt);

  Listing listing_;
  const Backend& backend_;
  Paths& paths_;
  const Key* cpu_;
  SignatureCache<Signature> signatures_;
  std::vector<Node> tree_;
  // By the ids of the calls that built the recorded autograd nodes.
  std::map<uint64_t, std::shared_ptr<PendingBackward>> pending_;

  RequiredOps required_;
  std::map<const RequiredOp*, uint64_t> blocked_directly_;
  std::map<std::string, CpuOnlyOp> cpu_only_ops_;
  std::set<std::string> names_seen_;
  std::set<std::string> judged_on_cpu_;
  std::set<std::string> value_readers_;  // Composites whose path was found for made-up values.
  uint64_t calls_sharing_paths_ = 0;
  uint64_t compiled_regions_ = 0;
  bool just_lifted_ = false;
};

}  // namespace torchtap::questions::coverage
