#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "analysis/signature_cache.h"
#include "trace/reader.h"

namespace torchtap {

// The calls of one operator overload.
struct OpStats {
  std::string op;
  std::string overload;
  uint64_t calls = 0;
  uint64_t raised = 0;
  uint64_t total_ns = 0;
  uint64_t self_ns = 0;
  // Calls by the dtypes and shapes of their tensor arguments: "f32[2, 3], f32[3, 4]".
  std::map<std::string, uint64_t> shapes;
  uint64_t other_shapes = 0;  // Calls whose shapes there was no room to list.
  // Calls by each dtype among their tensor arguments and results.
  std::map<std::string, uint64_t> dtypes;
};

// Totals a trace by operator in one pass and bounded memory.
class Stats {
 public:
  Stats(const std::string& path, Level level, bool compiling = false)
      : reader_(path), level_(level), compiling_(compiling) {}

  // Reads at most `budget` calls. False once the trace is used up.
  bool read(size_t budget);

  // The most self time first.
  std::vector<OpStats> rows() const;

  const Reader& reader() const { return reader_; }

 private:
  // The counters that the calls of one signature add to.
  struct Group {
    OpStats* row = nullptr;
    uint64_t* shape_calls = nullptr;
    uint64_t results_serial = 0;
    std::vector<uint64_t*> dtype_calls;  // For the arguments, and the results seen last.
  };

  Group group_of(const Call& call);
  static void find_dtypes(const Call& call, Group& group);

  Reader reader_;
  Level level_;
  bool compiling_;
  std::map<std::string, OpStats> rows_;
  SignatureCache<Group> groups_;
  size_t shape_bytes_ = 0;
};

}  // namespace torchtap
