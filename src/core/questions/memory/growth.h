// Finds the lines whose memory rises step after step.
//
//   losses.append(loss)                  # blocks pile up, here with their graphs
//   self.seen = torch.cat([self.seen, x])  # one block is replaced by a larger copy
//   hidden = cell(x, hidden)             # never detached: one graph reaches back through all steps
//
// Batches of different sizes make a line's bytes go up and down, so the first kind is judged by a
// count: that of the line's blocks which have outlived a whole step. A line grows if that count has
// set a record three times, and has not stopped. That spares what is allocated once, such as Adam's
// state, and what is bounded, such as a deque or a list that each epoch clears.
//
// Inference takes no steps, so the same is done with the calls of a model. There, memory that is
// read again, as a KV cache is, is *in use*, and no finding.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "core/model/memory/ledger.h"

namespace torchtap::questions::memory {

// The first step is warm-up, and three more must each add something.
inline constexpr uint64_t kMinSteps = 4;

// The first three come from graphs. The last three are no findings.
enum class GrowthCause : uint8_t {
  kGraphChain,
  kGraph,
  kSaved,
  kSmallView,
  kCopied,
  kKept,
  kInUse,
  kAwaitsBackward,
  kScalars
};
inline constexpr auto kGrowthCauseNames =
    std::to_array<std::string_view>({"graph_chain", "graph", "saved", "view", "copied", "kept",
                                     "in_use", "awaits_backward", "scalars"});

struct Growth {
  size_t pool = 0;
  GrowthCause cause = GrowthCause::kKept;
  bool by_model_call = false;  // Its steps are calls of a model.
  KnownCall call;              // A recent one that has added to it.
  const TensorShape* shape = nullptr;
  uint64_t bytes_per_step = 0;
  uint64_t bytes = 0;
  uint64_t steps = 0;               // Over which it has grown.
  KnownCall view{};                 // The call that made a small view which pins it.
  bool may_await_backward = false;  // A model in training mode has built graphs for no pass so far.

  bool is_finding() const { return cause < GrowthCause::kInUse; }
  bool is_from_graph() const { return cause <= GrowthCause::kSaved; }
};

// A sentence that says what happens on the line, and one that says what to do.
std::string explain(const Growth& growth);
std::string_view remedy(const Growth& growth);

class GrowthFinder final : public MemoryObserver {
 public:
  void on_step(BlockTable& process) override;
  void on_call(BlockTable& process, const Call& call, const CallBlocks& blocks) override;
  void on_block(const Block& block) override;
  void on_span_end(BlockTable& process) override;

  // The fastest first. Kept graphs count as one, and come before the tensors that they hold.
  std::vector<Growth> found() const;
  // The most that any process has had in a row.
  uint64_t steps() const { return longest_[0]; }
  uint64_t model_calls() const { return longest_[1]; }

 private:
  struct Records {
    uint64_t highest = 0;
    uint64_t count = 0;
    uint64_t first_step = 0;
    // The first rise may include warm-up, so the rate is taken from the second.
    uint64_t second_step = 0;
    uint64_t second_bytes = 0;
    uint64_t last_step = 0;
    uint64_t last_bytes = 0;

    bool note(uint64_t value, uint64_t step, uint64_t bytes);
    bool continue_at(uint64_t step) const;
  };

  struct Line {
    uint64_t bytes = 0;
    uint64_t old_bytes = 0;
    uint64_t old_blocks = 0;
    Records of_blocks;
    Records of_bytes;
    bool copied = false;
    bool read = false;
    bool freed_by_backward = false;
    bool has_graph = false;
    Growth sample;
    uint64_t sampled_at = 0;
  };

  using LineKey = std::pair<size_t, const SourceLine*>;

  struct Clock {
    uint64_t now = 0;
    uint64_t restarted_at = 0;
    std::array<uint64_t, 2>
        backward_at{};                // The last two times with a backward pass, the later first.
    std::array<uint64_t, 2> ticks{};  // Of the last two ends of steps, the later first.
    std::map<LineKey, Line> lines;
  };

  struct Process {
    std::array<Clock, 2> clocks;  // Of steps, and of the calls of models.
    std::map<LineKey, Growth> chains;
    std::set<uint64_t> returned;  // The outermost modules that have, since the second clock moved.
    bool training = false;
    bool has_stepped = false;  // An optimizer has begun the current step's update.
  };

  void advance(BlockTable& blocks, Process& process, size_t clock);
  static void follow_graph(Process& process, const BlockTable& table, const Call& call,
                           const CallBlocks& blocks);
  static void follow_copies(Process& process, const BlockTable& table, const Call& call,
                            const CallBlocks& blocks);
  static std::optional<Growth> judge(const Line& line, const Clock& clock, bool by_model_call);

  std::map<const BlockTable*, Process> processes_;
  std::map<LineKey, Growth> found_;
  std::array<uint64_t, 2> longest_{};
};

}  // namespace torchtap::questions::memory
