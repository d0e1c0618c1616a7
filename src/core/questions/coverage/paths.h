// Note [A backend's path]
// torch's composites look at the device. On the CPU attention is one fused operator, and on a new
// backend a dozen small ones. `native_layer_norm` has a CPU kernel, and elsewhere calls
// `native_batch_norm`. A trace of the CPU shows none of this, and no table of torch declares it.
//
// So each distinct call of a composite is run again, on a stand-in device that has a kernel
// wherever the backend has one (adapter/stand_in), and that run is recorded too. What reached the
// stand-in's kernels and fallback is the call's *path*. If the path built other autograd nodes than
// the CPU did, the stand-in's backward pass replaces the recorded one as well.
//
// The trace is therefore read twice: once to collect the calls, and once to judge their paths.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/questions/coverage/call_verdict.h"

namespace torchtap::questions::coverage {

// The calls of one signature that reached the stand-in's kernels, or a composite whose own parts
// all run.
struct Part {
  Call call;
  CallFacts facts;
  uint64_t count = 0;
  Strings composites;  // The explicit ones around it, the innermost first.
};

struct Parts {
  std::vector<Part> parts;
  std::string failure;  // Why they are not known to the end. Empty if they are.
  uint64_t calls = 0;   // The program's calls that have come to these parts.
};

struct Path {
  Parts forward;
  Parts backward;
  uint64_t graph = 0;         // See add_to_graph().
  bool reads_values = false;  // The stand-in's tensors hold made-up ones.
};

struct FoundPath {
  Path* path = nullptr;
  bool is_shared = false;  // It is the path of a call with other sizes or numbers.
};

// Hashes the operators that built autograd nodes, in the order in which they began.
uint64_t add_to_graph(uint64_t graph, const Call& call);

// Reads the traces in which the stand-in ran one call for each of `failures`.
std::vector<Path> read_paths(const Backend& backend, const Strings& traces,
                             const Strings& failures);

// The JSON that tells the stand-in which kernels to have.
std::string describe_stand_in(const Backend& backend);

// The paths of a trace's calls.
class Paths {
 public:
  // Calls that differ only in sizes and numbers get a path each up to a limit, and beyond it share
  // one. `all_signatures` raises the limit.
  explicit Paths(bool all_signatures);

  bool is_collecting() const { return is_collecting_; }

  // As JSON call objects, in the order in which `finish` takes their paths.
  const Strings& collected() const { return calls_; }
  void finish(std::vector<Path> paths);

  // Why the calls cannot be run, to follow "because". Empty if they can.
  void give_up(std::string reason);
  const std::string& obstacle() const { return obstacle_; }

  const std::vector<Path>& all() const { return paths_; }

  // While collecting, this notes the call and finds nothing.
  FoundPath find(const Call& call);

 private:
  struct Similar {
    size_t count = 0;
    size_t last = 0;
  };

  bool is_collecting_ = true;
  size_t max_similar_;
  std::string obstacle_;
  Strings calls_;
  std::vector<Path> paths_;
  std::unordered_map<std::string, size_t> by_signature_;
  std::unordered_map<std::string, Similar> by_types_;
};

}  // namespace torchtap::questions::coverage
