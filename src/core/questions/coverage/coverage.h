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
//      calls that the CPU decomposed the operator into are skipped. Otherwise a composite is
//      followed into its children.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "core/model/listing.h"
#include "core/questions/coverage/call_verdict.h"

namespace torchtap::questions::coverage {

// Counts calls by a string such as their shapes or module, in bounded memory.
class Tally {
 public:
  void add(const std::string& text);

  // In descending order of calls.
  std::vector<std::pair<std::string, uint64_t>> sorted() const;
  uint64_t others() const { return others_; }  // Calls whose string did not fit the limit.

 private:
  std::map<std::string, uint64_t> calls_;
  uint64_t others_ = 0;
};

// The calls of one overload whose arguments are the same, apart from which tensors they are.
struct CallSignature {
  uint64_t calls = 0;
  uint64_t first_index = 0;
  std::string first_call;  // As a JSON call object, with the tensors numbered from 0.
};

// An overload that reaches the backend.
struct RequiredOp {
  std::string name;
  std::string overload;
  const Op* op = nullptr;  // Null if the catalog lacks it.
  Verdict verdict;
  uint64_t calls = 0;

  // The tallies are filled only if the backend is not known to run the overload.
  Tally dtypes, shapes, names, apis, modules, lines, user_lines;
  Tally sources;  // For text: the user's line, and then any library's.
  std::map<std::string, CallSignature> signatures;

  // The operators in the decomposition that the backend also lacks. Unset until it has been tried.
  std::optional<Strings> decomposition_lacks;

  bool has_decomposition() const;

  // In descending order of calls.
  std::vector<const CallSignature*> sorted_signatures() const;
};

// An operator that PyTorch chooses only on the CPU, and the operator that was judged instead.
struct CpuOnlyOp {
  std::string judged_by;
  uint64_t calls = 0;
};

class Coverage {
 public:
  // `backend` must outlive this. Signatures are kept for the operators that the backend lacks,
  // or with `all_signatures` for every operator.
  Coverage(const std::string& path, const Backend& backend, bool all_signatures);

  // Reads at most `budget` calls. Returns false at the end of the trace.
  bool read(size_t budget);

  const Backend& backend() const { return backend_; }

  // In descending order of calls.
  std::vector<RequiredOp*> required_ops();
  const std::map<std::string, CpuOnlyOp>& cpu_only_ops() const { return cpu_only_ops_; }

  // Notes state the limits of the answer. Warnings report problems with the trace or the list.
  Strings notes() const;
  Strings warnings() const;

  const Reader& reader() const { return listing_.reader(); }

 private:
  // Which children of a call the backend would see: none, all but the inner calls, or all. Inner
  // calls are those that a kernel makes.
  enum class Visible : uint8_t { kNone, kOuter, kAll };

  // What depends only on a call's operator and arguments, and is cached for each signature.
  struct CallFacts {
    const Op* op = nullptr;
    Verdict verdict;
    std::string_view layout;
    bool cpu_only = false;
    bool by_subclass = false;
    bool has_float64 = false;
    RequiredOp* required = nullptr;
  };

  struct Node {
    Call call;
    uint64_t index = 0;
    Node* parent = nullptr;
    bool reentered = false;  // Autocast or a mode called the same operator again as a child.
    bool has_cpu_only_child = false;
    bool replaced = false;  // A CPU-only call, for which another call is judged.
    Visible visible_children = Visible::kNone;
  };

  CallFacts& judge(const Call& call);
  void link(Node& node);
  Visible visit(const Node& node);
  void walk_tree();
  void count(const Node& node, CallFacts& facts);
  void count_signature(const Node& node, RequiredOp& required);

  Listing listing_;
  const Backend& backend_;
  const Key* cpu_;
  bool all_signatures_;
  SignatureCache<CallFacts> facts_;
  std::vector<Node> tree_;

  std::map<std::tuple<std::string, std::string_view, Kernel>, RequiredOp> required_ops_;
  std::map<std::string, CpuOnlyOp> cpu_only_ops_;
  std::set<std::string> names_seen_;
  size_t signature_bytes_ = 0;
  uint64_t unlisted_calls_ = 0;
  uint64_t float64_calls_ = 0;
  uint64_t compiled_regions_ = 0;
  bool saw_inner_ = false;
  bool just_lifted_ = false;
};

}  // namespace torchtap::questions::coverage
