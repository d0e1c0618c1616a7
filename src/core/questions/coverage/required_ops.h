// The operators that reach a backend, with what a backend's author asks about each: its dtypes,
// shapes and signatures, and where the program calls it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "core/questions/coverage/call_verdict.h"

namespace torchtap::questions::coverage {

// Counts calls by a string such as their shapes or module, in bounded memory.
class Tally {
 public:
  void add(const std::string& text, uint64_t calls);
  void add_other(uint64_t calls) { others_ += calls; }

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
  std::string_view layout;
  Verdict verdict;
  uint64_t calls = 0;
  uint64_t setup_calls = 0;  // Those before the program first called a model.

  // The tallies are filled only if the backend is not known to run the overload.
  Tally dtypes, shapes, names, apis, modules, lines, user_lines;
  Tally callers;  // The program's operators that come to this one on the backend's path.
  Tally sources;  // For text: the user's line, and then any library's.
  std::map<std::string, CallSignature> signatures;

  // The operators in the decomposition that the backend also lacks. Unset until it has been tried.
  std::optional<Strings> decomposition_lacks;

  std::string full_name() const { return catalog::full_name_of(name, overload); }

  // The kernel that would close the gap: the full name, and the layout unless it is dense.
  std::string kernel_name() const;

  bool has_decomposition() const;

  // In descending order of calls.
  std::vector<const CallSignature*> sorted_signatures() const;
};

class RequiredOps {
 public:
  // Signatures are kept for the operators that the backend lacks, or with `all_signatures` for
  // every operator.
  explicit RequiredOps(bool all_signatures) : all_signatures_(all_signatures) {}

  // The program's call, and its index in the listing of all levels.
  struct Caller {
    const Call& call;
    uint64_t index;
    bool has_other_sizes = false;  // Than the call that is counted for it.
  };

  // `reached` is the caller itself or a part of its path.
  void count(const Caller& caller, const Call& reached, CallFacts& facts, uint64_t times);

  // In descending order of calls.
  std::vector<RequiredOp*> sorted();

  uint64_t float64_calls() const { return float64_calls_; }
  uint64_t unlisted_calls() const { return all_signatures_ ? unlisted_calls_ : 0; }

 private:
  void count_signature(const Caller& caller, const Call& reached, RequiredOp& required,
                       uint64_t times);

  bool all_signatures_;
  std::map<std::tuple<std::string, std::string_view, Kernel>, RequiredOp> ops_;
  size_t signature_bytes_ = 0;
  uint64_t unlisted_calls_ = 0;
  uint64_t float64_calls_ = 0;
};

}  // namespace torchtap::questions::coverage
