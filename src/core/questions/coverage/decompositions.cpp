#include "core/questions/coverage/decompositions.h"

#include <algorithm>

namespace torchtap::questions::coverage {
namespace {

constexpr size_t kSignaturesToTry = 32;

std::vector<RequiredOp*> decomposable(Coverage& coverage) {
  std::vector<RequiredOp*> ops = coverage.required_ops();
  std::erase_if(ops, [](const RequiredOp* required) {
    return !required->verdict.lacks() || !required->has_decomposition() ||
           required->signatures.empty() || !required->layout.empty();
  });
  return ops;
}

size_t signatures_tried(const RequiredOp& required) {
  return std::min(required.signatures.size(), kSignaturesToTry);
}

}  // namespace

std::vector<Strings> calls_to_decompose(Coverage& coverage) {
  std::vector<Strings> calls;
  for (const RequiredOp* required : decomposable(coverage)) {
    calls.push_back(
        map_to_vector<std::string>(required->sorted_signatures(), &CallSignature::first_call));
    calls.back().resize(signatures_tried(*required));
  }
  return calls;
}

void set_decompositions(Coverage& coverage, const std::vector<std::optional<Strings>>& lacking) {
  size_t next = 0;
  for (RequiredOp* required : decomposable(coverage))
    required->decomposition_lacks = lacking.at(next++);
}

void set_decompositions(Coverage& coverage, const std::vector<Path>& paths) {
  size_t next = 0;
  for (RequiredOp* required : decomposable(coverage)) {
    Strings lacking;
    bool is_complete = true;
    for (size_t left = signatures_tried(*required); left > 0; --left) {
      const Path& path = paths.at(next++);
      is_complete = is_complete && path.forward.failure.empty();
      for (const Part& part : path.forward.parts) {
        if (part.facts.verdict.lacks()) lacking.push_back(part.facts.op->full_name);
        is_complete = is_complete && part.facts.verdict.kernel != Kernel::kUnknown;
      }
    }
    sort_unique(lacking);
    if (is_complete || contains(lacking, required->full_name()))
      required->decomposition_lacks = lacking;
  }
}

std::string_view decomposition_of(const RequiredOp& required) {
  if (!required.has_decomposition()) return "none";
  if (!required.decomposition_lacks) return "untried";
  // That of `div` calls `prims.div`, whose kernel calls `div`.
  if (contains(*required.decomposition_lacks, required.full_name())) return "none";
  return required.decomposition_lacks->empty() ? "covers" : "insufficient";
}

}  // namespace torchtap::questions::coverage
