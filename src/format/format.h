// The constants of the trace format. docs/format.md is the specification.
//
//   NAME.ttap/
//     manifest                     "torchtap trace 2\n"
//     PID-TOKEN.STREAM.SEQ.seg     one self-contained segment of one stream of calls
//     PID-TOKEN.rank               the rank of a process that learned it after it began
//     PID-TOKEN.NUMBER.capture     the bytes of one call's arguments
//     PID-TOKEN.data, HASH.data    what a replay cannot recompute: see stored_data.h
//     PID-TOKEN.setup              when the process first called a model
//     PID-TOKEN.completions        when each of its collectives completed
//     PID-TOKEN.exception          the exception that ended it
//     PID-TOKEN.error              why a process could not be recorded
//     ledger                       what --max-size has dropped
//     job                          which launchers may join: see creation.h
//     PID-TOKEN.STREAM.writer, PID-TOKEN.launcher, torchtap.lock
//                                  which processes are writing the trace: see marks.h and
//                                  lock_file.h
//
//   segment   | "TTAPSEG\n" | u64 version | u64 call count | block | block | ...
//   block     | u64 commit: length:31, sealed:1, crc32c:32 | records | zeros to 8 bytes |
//   record    | varint head: operand << 2 | kind | body |
//     begin     operand: signature    body: time delta, one reference per tensor argument
//     end       operand: signature    body: time delta, one reference per tensor result
//     note      operand: note type    body: word count, words
//     repeat    a note's kind, with the operand kFirstRepeat + time delta: see repeat_finder.h
//     context   operand: number << 4 | context type
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/words.h"

namespace torchtap::format {

static_assert(std::endian::native == std::endian::little, "traces are little-endian");

inline constexpr uint64_t kFormatVersion = 2;
inline constexpr std::string_view kManifestName = "manifest";
inline constexpr std::string_view kManifestPrefix = "torchtap trace ";
inline constexpr std::string_view kSegmentSuffix = ".seg";
inline constexpr std::string_view kRankSuffix = ".rank";
inline constexpr std::string_view kCaptureSuffix = ".capture";
inline constexpr std::string_view kDataSuffix = ".data";
inline constexpr std::string_view kSetupSuffix = ".setup";
inline constexpr std::string_view kCompletionsSuffix = ".completions";
inline constexpr std::string_view kExceptionSuffix = ".exception";
inline constexpr std::string_view kErrorSuffix = ".error";
inline constexpr std::string_view kWriterSuffix = ".writer";
inline constexpr std::string_view kLauncherSuffix = ".launcher";
inline constexpr std::string_view kLedgerName = "ledger";
inline constexpr std::string_view kJobName = "job";
inline constexpr std::string_view kLockName = "torchtap.lock";
inline constexpr std::string_view kSegmentMagic = "TTAPSEG\n";
inline constexpr size_t kCallCountOffset = 16;
inline constexpr size_t kSegmentHeaderBytes = 24;

// How many calls begin in a segment, so that they can be counted as dropped when the size budget
// deletes it. Zero unless there is a budget.
struct CallCount {
  uint32_t calls;
  uint32_t copy;  // A second copy, because no checksum covers the header.
};

// Limits that a writer respects and a reader enforces.
inline constexpr size_t kMaxBlockBytes = size_t{1} << 27;
inline constexpr size_t kMaxSignatureWords = size_t{1} << 22;
inline constexpr size_t kMaxSegmentWords = size_t{1} << 23;
inline constexpr size_t kMaxSegmentDefinitions = size_t{1} << 17;
inline constexpr size_t kMaxValueDepth = 32;
inline constexpr size_t kMaxCallDepth = size_t{1} << 16;
inline constexpr size_t kMaxCallValues = size_t{1} << 19;
// A writer truncates longer names, stacks and lists of scopes.
inline constexpr size_t kMaxTextBytes = 4096;
inline constexpr size_t kMaxStackFrames = 2048;
inline constexpr size_t kMaxScopes = 256;
inline constexpr size_t kMaxFusedOps = 4096;
inline constexpr size_t kMaxFusionWords = size_t{1} << 17;  // For how a kernel computes its writes.
// Beyond this many bytes of name notes in a segment, a writer leaves tensors unnamed.
inline constexpr size_t kMaxSegmentNameBytes = size_t{1} << 25;
inline constexpr size_t kMaxGroupMembers = size_t{1} << 20;
// The most events between a repeat and the event that it refers to.
inline constexpr uint32_t kMaxPeriod = uint32_t{1} << 18;
// Of the records of an event that is repeated.
inline constexpr size_t kMaxRepeatedBytes = size_t{1} << 16;

// The word in front of a block. The writer replaces it with one atomic store after each record, so
// whatever it covers is whole and checksummed even if the process is killed.
struct Commit {
  uint32_t length : 31;
  uint32_t sealed : 1;  // Clear in the block that is being written, which is the last.
  uint32_t crc;
};
static_assert(sizeof(Commit) == sizeof(uint64_t));

constexpr size_t align_block(size_t offset) { return (offset + 7) & ~size_t{7}; }

enum class RecordKind : uint8_t { kBegin, kEnd, kNote, kContext };
inline constexpr unsigned kRecordKindBits = 2;

enum class NoteType : uint8_t {
  kSegment,
  kClose,
  kThread,
  kOperator,
  kArguments,
  kResults,
  kText,
  kOrigin,
  kScopes,
  kDeferred,
  kCapture,
  kName = 16,
  kError,
  kCollective,
  kDeferredWeightedSums,
  kDeferredFilled,
  kStored,
  kReplay,
  kMemory,  // A reader skips notes of any later type.
};
// With kRecordedRepeats, operands from this one on are not note types, but repeats.
inline constexpr uint64_t kFirstRepeat = 64;

enum class ContextType : uint8_t {
  // These apply to the calls that begin later in the segment.
  kOrigin,
  kScopes,
  kFlags,
  kStep,
  kNodeName,
  kForwardOp,
  kNode,
  // These describe the innermost open call.
  kBuilt,   // Body: how many autograd nodes.
  kValues,  // Body: that many summaries.
  kRandom,
  kArgumentName,
  kResultName,
  kSaved,
  kWeightedSum,  // Of the next summary that is stored whole.
  // Applies to the calls with summaries that end later in the segment: see settings.h.
  kSettings,
  kPeriod,  // Applies to the repeats later in the segment.
};
inline constexpr unsigned kContextTypeBits = 4;
// The bits of a number that fit into the head of a context record.
inline constexpr uint64_t kContextNumberMask = ~uint64_t{0} >> (kRecordKindBits + kContextTypeBits);

// The number of a kArgumentName or kResultName record is a name, and below it how many unnamed
// tensors come first. Name 0 only skips.
inline constexpr unsigned kNameSkipBits = 3;
inline constexpr uint64_t kMaxNameSkip = (1U << kNameSkipBits) - 1;

enum class TensorKind : uint8_t { kParameter, kBuffer, kGradient, kOptimizerState };
// The flags of a name note.
inline constexpr uint64_t kNameKindMask = 3;
inline constexpr uint64_t kNameShard = 4;

// A tensor that autograd has saved for backward: its index, and below it whether it is a result.
using SavedTensor = uint32_t;
constexpr SavedTensor saved_tensor(size_t index, bool result) {
  return static_cast<SavedTensor>(index << 1 | (result ? 1 : 0));
}

inline constexpr uint64_t kErrorControlFlow = 1;  // A flag of an error note.
inline constexpr uint64_t kCollectiveWorker = 1;  // A flag of a collective note.
inline constexpr uint64_t kReplayFromStore = 1;   // A flag of a replay note.

// One slot of a file of completions.
struct Completion {
  uint64_t number_and_failed;  // `(the collective's number + 1) << 1`, plus 1 if it failed.
  uint64_t time_ns;
};

// An autograd node is identified by its thread and its sequence number in that thread. 0 is no
// node.
constexpr uint64_t node_key(uint64_t thread, uint64_t sequence) {
  return (thread % 0xffff + 1) << 40 | (sequence & ((uint64_t{1} << 40) - 1));
}

enum class Phase : uint8_t { kForward, kBackward, kOptimizer };
inline std::string_view phase_name(Phase phase) {
  return phase == Phase::kForward    ? "forward"
         : phase == Phase::kBackward ? "backward"
                                     : "optimizer";
}
inline constexpr uint64_t kContextPhaseMask = 3;
inline constexpr uint64_t kContextCompiled = 4;     // In a region of torch.compile.
inline constexpr uint64_t kContextCompiling = 8;    // Made by the compiler.
inline constexpr uint64_t kContextRecomputed = 16;  // Forward code that checkpointing runs again.
inline constexpr uint64_t kContextGradEnabled = 32;
// The `training` flag of the call's module. Neither is set outside a module's forward code.
inline constexpr uint64_t kContextTraining = 64;
inline constexpr uint64_t kContextEvaluating = 128;
// Only with --memory: in a backward pass that keeps what was saved, as with `retain_graph=True`.
inline constexpr uint64_t kContextRetainsGraph = 256;

// A marker for the entry into a compiled region, whose kernels bypass the dispatcher.
inline constexpr std::string_view kCompiledRegionName = "torchtap::compiled_region";
// The argument of that marker for the replay of a CUDA graph within a region.
inline constexpr std::string_view kGraphReplayName = "CUDA graph";
// With --values, a marker for the first node of a backward pass whose initial gradient came from
// the caller.
inline constexpr std::string_view kBackwardRootName = "torchtap::backward_root";
// With --replayable, a marker that carries stored data. It has kOperatorEvent, but is no EventKind.
inline constexpr std::string_view kStoredMarkerName = "torchtap::stored";
// With --memory, a marker like that for memory events which cannot wait for a call to end.
inline constexpr std::string_view kMemoryMarkerName = "torchtap::memory";

// An *event* is something that the program does with tensors outside the dispatcher. It is stored
// as a marker whose operator has kOperatorEvent and the parameters `name`, `number` and `tensors`.
enum class EventKind : uint8_t {
  kModel,          // A model's class and number, with its parameters and buffers.
  kOptimizerStep,  // An optimizer's class and number, with its parameters, in each step().
  kReturned,       // The path of an outermost module and its model's number, with what it returned.
  kExported,       // Where a tensor leaves torch: "torch.save", "numpy" and so on.
  kSavedByFunction,  // An autograd.Function's node, with what it has saved for backward.
};
inline constexpr auto kEventNames = std::to_array<std::string_view>(
    {"torchtap::model", "torchtap::optimizer_step", "torchtap::returned", "torchtap::exported",
     "torchtap::saved_for_backward"});

// The options that a segment note records.
inline constexpr uint64_t kRecordedValues = 1;
inline constexpr uint64_t kRecordedStacks = 2;
inline constexpr uint64_t kRecordedInner = 4;
// Written a block at a time, so the last block of a stream that was not closed is missing.
inline constexpr uint64_t kRecordedBuffered = 8;
// The writer stored `requires_grad`, grad mode and collective notes.
inline constexpr uint64_t kRecordedGradients = 16;
// The writer stored what only a Python program has: names, the user's line, `training`, saved
// tensors, errors, setup and events.
inline constexpr uint64_t kRecordedProgram = 32;
inline constexpr uint64_t kRecordedOrder = 64;  // Summaries have a weighted sum.
inline constexpr uint64_t kRecordedReplay = 128;
inline constexpr uint64_t kRecordedMemory = 256;
// Since version 2: the segment may have repeats, and a storage's id may be absolute.
inline constexpr uint64_t kRecordedRepeats = 512;

enum class CloseReason : uint8_t { kContinues, kStopped, kFault, kException };

// What is known of a call when it begins.
enum class Role : uint8_t {
  kKernel,    // On its way to a kernel.
  kPassesOn,  // Handled by a composite, autocast, a transform, a mode or a subclass.
  kInner,     // Made by a kernel.
  kMarker,    // Not a real call: see kCompiledRegionName, kBackwardRootName and EventKind.
};

// The first word of a results signature.
inline constexpr uint64_t kResultRaised = 1;
inline constexpr uint64_t kResultIsOp = 2;
inline constexpr uint64_t kResultSavedUnknown = 4;  // What its autograd nodes hold is not known.

// The flags of a parameter in an operator note.
inline constexpr uint64_t kParameterKeywordOnly = 1;
inline constexpr uint64_t kParameterHasDefault = 2;
inline constexpr uint64_t kParameterMutated = 4;
inline constexpr uint64_t kParameterAliased = 8;

// What an operator does with values, in the last word of its note.
// Computes nothing, like a view or an allocation.
inline constexpr uint64_t kOperatorKeepsValues = 1;
inline constexpr uint64_t kOperatorCollective = 2;
// Passes its argument's values to Python, as item() does.
inline constexpr uint64_t kOperatorReadsOut = 4;
// Its argument was just filled from outside, as by torch.tensor().
inline constexpr uint64_t kOperatorWrapsData = 8;
inline constexpr uint64_t kOperatorPointwise = 16;
inline constexpr uint64_t kOperatorEvent = 32;
// No operator of torch's, but a kernel that Inductor has generated, or a Triton kernel.
inline constexpr uint64_t kOperatorKernel = 64;

// The flags of a fused operator in an origin note.
inline constexpr uint64_t kFusedGivenPositiveInf = 1;  // As one of its constants.
inline constexpr uint64_t kFusedGivenNegativeInf = 2;
inline constexpr uint64_t kFusedGivenInf = kFusedGivenPositiveInf | kFusedGivenNegativeInf;
inline constexpr uint64_t kFusedGivenNan = 4;
inline constexpr uint64_t kFusedRandom = 8;  // It draws Inductor's own random numbers.

// The low bits of a tensor reference.
inline constexpr uint64_t kRefHasStorageFields = 1;
inline constexpr uint64_t kRefAbsolute = 2;
inline constexpr unsigned kRefFlagBits = 2;

// Which tensor a call saw. Tensors and storages draw their ids from one counter per process.
struct TensorRef {
  uint64_t id;
  uint64_t storage;
  int64_t offset;
};

struct ThreadInfo {
  uint64_t number = 0;  // 0 for the main thread, then in order of first recorded call.
  int64_t tid = 0;
};

// At most the 64 bytes that Linux allows. Empty in traces from before hosts were recorded.
class HostName {
 public:
  constexpr HostName() = default;
  constexpr explicit HostName(std::string_view name) {
    std::copy_n(name.begin(), std::min(name.size(), bytes_.size() - 1), bytes_.begin());
  }

  constexpr std::string_view view() const { return bytes_.data(); }
  constexpr std::optional<std::string_view> known() const {
    return view().empty() ? std::nullopt : std::optional(view());
  }

 private:
  std::array<char, 65> bytes_{};
};

struct ProcessInfo {
  uint64_t token = 0;  // Random: process ids repeat, over time and across hosts.
  int64_t pid = 0;
  int64_t rank = -1;
  int64_t start_unix_ns = 0;  // The times of calls count from here, on the host's own clock.
  HostName host;

  // Tells the processes of a trace apart.
  uint64_t key() const { return mix(token, static_cast<uint64_t>(pid)); }
};

}  // namespace torchtap::format
