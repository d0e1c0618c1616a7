// What operators do with their tensors. Questions ask this table rather than look at names.
//
// The recorder takes the first few traits from torch's schemas and tags, and stores them with each
// operator. The others, which no schema or tag tells, are listed by exact name in semantics.cpp.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/reader/call.h"

namespace torchtap::model {

enum class Trait : uint8_t {
  kKeepsValues,  // A view, an allocation or a query: it reads and writes no element.
  kCollective,
  kReadsOut,   // Hands its argument's values to Python: item(), tolist() and numpy().
  kWrapsData,  // torch.tensor(): its argument has just been filled from Python's data.
  kPointwise,  // Each element of the result depends on the same element of each argument alone.
  kWritesArguments,
  kPerListItem,  // Item `i` of each list goes with item `i` of the others, as in `_foreach_add_`.

  kUpdatesRunningStatistics,  // Batch norm, whose schema does not mark them as written.
  kSharesStorage,             // Afterwards code outside torch may write to the result's storage.
  kAdoptsStorage,  // As unpickling does, for a batch from a worker or a tensor from a file.
  kWaitsForCollective,
  kConcatenates,
  kStacks,
  kCopiesToNew,
  kCopiesInPlace,
  kWaitsForValues,         // The host needs the tensor's values to know the result or its size.
  kIndexes,                // The same, if an index is a boolean mask.
  kUnpacksDual,            // Forward-mode autograd calls it after the kernel of the call around it.
  kSeedsBackward,          // backward() makes the gradient of its root with it.
  kStoresGradient,         // What AccumulateGrad calls to keep a gradient, as opposed to hooks.
  kChecksScaledGradients,  // GradScaler looks for non-finite gradients.
  kUpdatesLossScale,       // GradScaler ends a step.

  kCanFlipSign,    // -inf in an argument can become +inf in the result.
  kAddsBias,       // Its first argument is only added, so that argument's sign stays.
  kSpreadsValues,  // One element can reach several of a result that has as many elements.
  kSelects,        // Each element of the result is an element of one of the arguments.
  kLoss,
  kSoftmax,  // Normalises rows, so a row of nothing but -inf gives NaN.

  kTestsFinite,   // Asks whether elements are NaN or Inf.
  kCompares,      // Gives a boolean for each pair of elements, or for each element and zero.
  kRanks,         // Returns indices or a status beside the values that they belong to.
  kPicksLargest,  // Returns only the index of the largest element.
  kPicksSmallest,
  kAsserts,       // Fails, or has Python raise, if its boolean or its status says so.
  kChecksValues,  // Raises for some values of its arguments.
  kDrawsSeed,     // As a DataLoader does for its workers, whether or not they use it.

  kKeepsMagnitude,  // A huge element of an argument gives a result that is about as huge.
  kMultiplies,
  kDivides,  // By its last tensor argument, or by a number.
  kInverts,  // The result shrinks as its only argument grows.
  kTakesRoot,
  kPower,
  kAverages,
  kSumsSquares,  // Can overflow inside, although its true result would fit.
  kExponential,
  kLogarithm,
  kClamps,
  kReplacesNonFinite,  // nan_to_num, which clamps unless it is told what to put in.

  kHasBadInputs,  // Finite inputs of an ordinary size can give a NaN or Inf.
  kOnlyMoves,     // It can make no NaN or Inf: it copies, selects, compares or is bounded.

  kOverwrites,     // If it writes its first argument, it does not read it.
  kTakesTypeOnly,  // It uses only the shape and dtype of its first argument.
  kZeroes,
  kDetaches,
  kRearranges,  // Its result holds elements of its first argument, or for `copy_` its second.
  kBroadcasts,
  kAdds,
  kAddsProduct,
  kAddsQuotient,
  kInterpolates,
  kTotals,  // A sum, mean or norm over some dimensions.
  kMeasuresSpread,
  kSquashes,  // A pointwise function that kernels and scores use, and distances do not.
  kEnumerates,
  kDrawsNumbers,  // Also on a device whose generator the recorder cannot read.
  kDrawsIntegers,
  kTakesIndices,  // See indexing.h.
  kShuffles,
  kDropsOut,  // Draws a mask if its arguments say that the model is training.
  kGivesProbabilities,
  kSigmoid,
  kLogSigmoid,
  kNormalisesLogits,
  kLossOnLogits,  // Its first argument must be logits or log-probabilities.
  kFusedAdam,
  kFusedSgd,
  kNeedsEqualSizes,  // A collective whose first argument has the same size on every rank.
  kReducesAcrossRanks,
  kSends,
  kReceives,

  kOfOneBackend,       // A composite chooses it on some devices only.
  kHasSeveralAnswers,  // A decomposition that is unique only up to signs or pivots.
};

constexpr Traits bit_of(Trait trait) { return Traits{1} << static_cast<unsigned>(trait); }

// The traits that go by an operator's name alone, such as "aten::log".
Traits traits_by_name(std::string_view op);

// A bit for each trait, and one more so that it is never 0.
Traits traits_of(const Operator& op);

inline bool is(const Call& call, Trait trait) {
  const Operator& op = call.op();
  if (op.traits == 0) op.traits = traits_of(op);
  return ((op.traits | call.part_traits) & bit_of(trait)) != 0;
}

// Whether the call changes the elements of the tensors passed for `parameter`, which is one of its
// operator's. A call that raised is taken to have changed nothing.
bool writes(const Call& call, const Parameter& parameter);

// Whether each element of its results is one of an argument's, unchanged or at most converted.
bool only_moves_elements(const Call& call);

// Whether the call keeps a parameter's gradient, at the end of its path through backward.
bool stores_gradient(const Call& call);

// Whether a process group's worker thread makes the call. For a trace that does not record that,
// this is a guess: such a thread belongs to a rank, and runs no Python.
bool runs_on_collective_thread(const Call& call);

// Whether it is the event of a tensor being written to a file.
bool is_save(const Call& call);

// A module without parameters or children, such as a loss, is no model.
bool is_return_of_model(const Call& call);

// Whether the call is one of those that turn a tensor into text.
bool is_printing(const Call& call);

// "add" for `aten::add`, `aten::add_` and `aten::_foreach_add_`. Empty outside `aten`.
std::string_view base_name(std::string_view op);
inline std::string_view base_name(const Operator& op) { return base_name(op.name); }

// Every base name in the table, so that a test can check each against torch.
std::vector<std::string_view> named_operators();

}  // namespace torchtap::model
