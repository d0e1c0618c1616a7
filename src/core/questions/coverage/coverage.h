// Which operators of a recorded program a backend would have to run, and whether it can.
//
// Note [What a backend is asked for]
// A trace shows how the CPU ran each call, and another backend stops at other depths of the same
// tree. So each tree is walked from its root. A call that the backend has a kernel for ends the
// walk, whatever the CPU made of it. A composite is followed into its parts. What PyTorch chose
// because the tensors were on the CPU says nothing of another backend, so the call that made the
// choice is judged instead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "core/catalog/backend.h"
#include "core/model/listing.h"

namespace torchtap::questions::coverage {

using namespace catalog;

// Calls by some text about them, in bounded memory.
class Tally {
 public:
  void add(const std::string& text);

  // The most calls first.
  std::vector<std::pair<std::string, uint64_t>> sorted() const;
  uint64_t others() const { return others_; }  // Calls whose text there was no room for.

 private:
  std::map<std::string, uint64_t> calls_;
  uint64_t others_ = 0;
};

// The calls of one overload with the same arguments, tensors' identities aside.
struct CallSignature {
  uint64_t calls = 0;
  uint64_t first_index = 0;
  std::string first_call;  // Its call object, with the tensors numbered from 0.
};

// An overload that reaches the backend.
struct Need {
  std::string name;
  std::string overload;
  const catalog::Op* op = nullptr;  // Null if the catalog lacks it.
  catalog::Verdict verdict;
  uint64_t calls = 0;

  // Kept unless it runs.
  Tally dtypes, shapes, apis, modules, lines;
  std::map<std::string, CallSignature> signatures;

  // What the backend lacks of its decomposition, once that has been tried.
  std::optional<catalog::Strings> decomposition_lacks;

  bool has_decomposition() const;

  // The most calls first.
  std::vector<const CallSignature*> sorted_signatures() const;
};

// A CPU-only operator, and the call that was judged in its place.
struct StandIn {
  std::string judged_by;
  uint64_t calls = 0;
};

class Coverage {
 public:
  // `backend` must outlive this. With `all_signatures`, those of operators that run are kept too.
  Coverage(const std::string& path, const catalog::Backend& backend, bool all_signatures);

  // Reads at most `budget` calls. False once the trace is used up.
  bool read(size_t budget);

  const catalog::Backend& backend() const { return backend_; }

  // The most calls first.
  std::vector<Need*> needs();
  const std::map<std::string, StandIn>& stand_ins() const { return stand_ins_; }

  // What limits the answer, and what is wrong with the trace or the list.
  catalog::Strings notes() const;
  catalog::Strings warnings() const;

  const Reader& reader() const { return listing_.reader(); }

 private:
  // Which of the calls made in a call the backend would see too.
  enum class Below : uint8_t { kNothing, kOuter, kAll };

  // What follows from a call's arguments alone.
  struct Judged {
    const catalog::Op* op = nullptr;
    catalog::Verdict verdict;
    std::string_view layout;
    bool cpu_only = false;
    bool by_subclass = false;
    bool has_float64 = false;
    Need* need = nullptr;
  };

  struct Node {
    Call call;
    uint64_t index = 0;
    Node* parent = nullptr;
    bool reentered = false;      // Autocast or a mode called the same operator again inside.
    bool chose_for_cpu = false;  // It holds a CPU-only call.
    bool replaced = false;       // It is such a call.
    Below below = Below::kNothing;
  };

  Judged& judge(const Call& call);
  void link(Node& node);
  Below visit(const Node& node);
  void walk_tree();
  void count(const Node& node, Judged& judged);
  void count_signature(const Node& node, Need& need);

  Listing listing_;
  const catalog::Backend& backend_;
  const catalog::Key* cpu_;
  bool all_signatures_;
  SignatureCache<Judged> judged_;
  std::vector<Node> tree_;

  std::map<std::tuple<std::string, std::string_view, catalog::Kernel>, Need> needs_;
  std::map<std::string, StandIn> stand_ins_;
  std::set<std::string> names_seen_;
  size_t signature_bytes_ = 0;
  uint64_t unlisted_calls_ = 0;
  uint64_t float64_calls_ = 0;
  uint64_t compiled_regions_ = 0;
  bool saw_inner_ = false;
  bool just_lifted_ = false;
};

}  // namespace torchtap::questions::coverage
