// Which call produced a tensor as another call reads it. The reader is that call's consumer.
//
// The producer is the later of two calls: the one that returned the tensor, and the last one to
// write any of its elements, through this or any other view. So a view that is taken after a write
// has the view operator as its producer, and the write is found one step further back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/recent_map.h"
#include "core/model/call_tensors.h"
#include "core/model/named_memory.h"
#include "core/model/numbering.h"
#include "core/model/storage_versions.h"
#include "core/reader/progress.h"

namespace torchtap::model {

enum class Production : uint8_t {
  kMade,       // The call returned the tensor in new memory.
  kWritten,    // The call changed elements of the tensor in place.
  kOutside,    // No recorded call made the tensor. This call is the first to use it.
  kForgotten,  // The producer lies too far back to be known in bounded memory.
  kView,       // The call returned a view of an argument, or changed a tensor's shape in place.
};

// One way in which a call becomes the producer of a tensor.
struct Effect {
  Production kind{};
  uint64_t tensor = 0;  // Its number in the listing.
  size_t index = 0;     // Among the call's outputs, or its inputs for kWritten and kOutside.
  Memory written;       // Only for kWritten.
};

// Lists the effects of each entry of a listing. It must see all of them, whatever the filters.
class Effects {
 public:
  // Valid until the next call. `inputs` are the call's, or empty if its writes are of no interest.
  const std::vector<Effect>& of(const Entry& entry, const std::vector<CallTensor>& inputs);

 private:
  bool is_view(const Call& call, const TensorRef& result);

  uint64_t tensors_seen_ = 0;
  std::vector<Effect> effects_;
  std::set<uint64_t> input_storages_;  // Of the current call, filled when first needed.
};

struct Producer {
  Production kind = Production::kForgotten;
  uint32_t label = 0;  // What Producers::add was given with that call.
  uint64_t index = 0;

  bool is_call() const { return kind != Production::kOutside && kind != Production::kForgotten; }
};

// Finds the producers of all inputs of all calls, in one pass and bounded memory.
class Producers {
 public:
  struct OfInput {
    Producer latest;
    Producer direct;  // The same, but ignoring writes through other views.
  };

  // Takes each entry of a listing, whatever the filters. Returns one item for each input, valid
  // until the next call.
  const std::vector<OfInput>& add(const Entry& entry, const std::vector<CallTensor>& inputs,
                                  uint32_t label);

 private:
  struct Tensor : OfInput {
    uint64_t checked_at = 0;  // `latest` accounts for the writes up to this time.
  };

  OfInput find(const Call& call, const CallTensor& input, uint64_t number);

  Effects effects_;
  RecentMap<Tensor> tensors_{size_t{1} << 17};  // By number.
  StorageVersions<Producer> writes_{size_t{1} << 17};
  std::vector<OfInput> found_;
};

// Asks for the producer of one tensor as the call with index `before` reads it.
struct ProducerQuery {
  uint64_t tensor = 0;
  Memory memory;
  uint64_t before = 0;

  // The answer. Queries with the same producer share the call.
  std::shared_ptr<const NamedEntry> call;
  Effect effect;
};

// Answers the queries in one pass over the calls of level `op`, however far back the producers lie.
// Returns the trace's warnings.
std::vector<std::string> find_producers(const std::string& path, std::span<ProducerQuery> queries,
                                        Progress& progress);

}  // namespace torchtap::model
