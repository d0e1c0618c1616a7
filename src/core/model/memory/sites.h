// Where calls are made, and the types of their tensors, each kept once. Unlike the texts of a call,
// these outlive its segment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/reader/call.h"
#include "core/reader/signature_cache.h"

namespace torchtap::model {

// The innermost line and the user's. Two equal ones have the same address.
struct SourceLine {
  OptionalText file;
  uint32_t line = 0;
  size_t package_start = 0;
  OptionalText user_file;
  uint32_t user_line = 0;

  // For the functions that show an origin's lines.
  Origin origin() const {
    Origin lines{{file, line}};
    lines.user = {user_file, user_line};
    lines.package_start = package_start;
    return lines;
  }
};

struct CallPlace {
  std::string_view op;
  OptionalText module;
  OptionalText module_class;
  const SourceLine* line = nullptr;
};

struct TensorShape {
  std::string_view dtype;
  std::vector<int64_t> sizes;
};

class Sites {
 public:
  const CallPlace& place_of(const Call& call);
  const TensorShape& shape_of(const Call& call, const Value& tensor);
  std::string_view keep(std::string_view text) { return *texts_.emplace(text).first; }

 private:
  OptionalText keep_if(const OptionalText& text) { return text ? keep(*text) : OptionalText(); }

  std::unordered_set<std::string> texts_;
  // By a hash of their contents.
  std::unordered_map<uint64_t, SourceLine> lines_;
  std::unordered_map<uint64_t, CallPlace> places_;
  std::unordered_map<uint64_t, TensorShape> shapes_;
  SignatureCache<const CallPlace*> recent_;
};

}  // namespace torchtap::model
