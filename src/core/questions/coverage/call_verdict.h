// A backend's verdict on one recorded call. The catalog judges operators; these functions add what
// depends on the call's arguments.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/catalog/backend.h"
#include "core/reader/call.h"

namespace torchtap::questions::coverage {

// Named one by one, since the catalog and the layers below the questions share some names.
using catalog::Backend;
using catalog::Catalog;
using catalog::Kernel;
using catalog::Key;
using catalog::Op;
using catalog::Verdict;

struct RequiredOp;

// What depends only on a call's operator and arguments, and is kept for each signature.
struct CallFacts {
  const Op* op = nullptr;  // Null if the catalog lacks it.
  // The prefix of the dispatch key that the arguments select: "Sparse", "Quantized", or empty.
  std::string_view layout;
  Verdict verdict;
  bool cpu_only =
      false;  // PyTorch chooses it only for CPU tensors, so the backend would not get it.
  bool by_subclass = false;  // The CPU has no kernel, so a tensor subclass has implemented it.
  bool has_wrapper = false;  // An argument is a tensor subclass, or wrapped by a transform.
  bool has_float64 = false;
  bool reads_values = false;  // As `item` does, so what its caller does next can depend on them.

  // These are set when the first such call is counted.
  RequiredOp* required = nullptr;
  std::string shapes;
  Strings dtypes;
};

CallFacts facts_of(const Backend& backend, const Call& call);

catalog::TensorDtypes dtypes_of(const Call& call);

// It returns its argument as it is, and only tells autograd or a tracer something.
bool is_bookkeeping(std::string_view name);

// Equal for calls of one operator that differ only in which tensors they take.
std::string signature_key(const Call& call);

// As JSON, with the tensors numbered from 0.
std::string call_object(const Call& call, uint64_t index);

}  // namespace torchtap::questions::coverage
