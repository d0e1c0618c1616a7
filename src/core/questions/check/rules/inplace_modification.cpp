// inplace-modification: backward has refused a saved tensor that was written since.
//
//   out = F.relu(x)    # saves its result
//   out += shortcut    # RuntimeError in backward(), far from this line
//
// Autograd raises before the node makes any call, so the trace does not show the node. Nodes run
// from the newest to the oldest. The refused tensor is thus the newest one that has the shape in
// the message, was written after it was saved, and is older than the last node that ran.
#include <charconv>

#include "core/questions/check/rule.h"

namespace torchtap::questions::check {
namespace {

// The hash of the sizes in "... inplace operation: [torch.FloatTensor [16, 1]], which is ...".
std::optional<uint64_t> refused_sizes(std::string_view message) {
  const size_t start = message.find("modified by an inplace operation: [");
  const size_t end = message.find("]]", start);
  if (end == std::string_view::npos) return std::nullopt;
  const size_t open = message.rfind('[', end);
  std::vector<Word> sizes;
  for (const std::string_view part : split(message.substr(open + 1, end - open - 1), ',')) {
    const std::string_view digits = trim(part);
    std::from_chars(digits.begin(), digits.end(), sizes.emplace_back());
  }
  return hash_words(sizes);
}

class InplaceModification final : public Rule {
 public:
  explicit InplaceModification(CheckedRun& checked) : Rule(checked) {
    for (const FailedProcess& process : checked.failed) {
      if (const auto sizes = refused_sizes(process.exception.message)) {
        processes_[process.key].sizes = *sizes;
      }
    }
  }

  void see(const CheckedCall& at) override {
    const auto found = processes_.find(at.call().process_key());
    if (found == processes_.end()) return;
    Refusal& refusal = found->second;
    if (seeds_backward(at)) refusal = {refusal.sizes, std::move(refusal.writes), at.key()};
    if (const uint64_t node = at.call().context.node; node != 0) refusal.last_node = node;
    // All views of a storage share the version counter, so the write need not overlap.
    for (const Operand* result : at.results()) {
      if (!result->written) continue;
      for (const Saving& saving : run().saved.in_storage_of(*result)) {
        if (saving.sizes == refusal.sizes) note_write(at, *result, saving, refusal);
      }
    }
  }

  void finish() override {
    for (auto& [process, refusal] : processes_) {
      auto after = refusal.writes.lower_bound({refusal.last_node, 0});
      // A node can fail after calls of its own, as when it has run a checkpoint again.
      if (after == refusal.writes.begin() && after != refusal.writes.end()) ++after;
      if (after == refusal.writes.begin()) continue;
      const Write& write = std::prev(after)->second;
      Finding* finding = verdict().report(write.line, [&] {
        Finding made = write.finding;
        if (refusal.backward)
          made.related.push_back({"the backward that needed it", *refusal.backward});
        return made;
      });
      if (finding != nullptr) finding->explains.insert(process);
    }
  }

 private:
  struct Write {
    uint64_t line = 0;
    Finding finding;
  };

  struct Refusal {
    uint64_t sizes = 0;
    std::map<std::pair<uint64_t, uint64_t>, Write> writes;  // By the saver's node, and the storage.
    std::optional<CallKey> backward;
    uint64_t last_node = UINT64_MAX;
  };

  static void note_write(const CheckedCall& at, const Operand& tensor, const Saving& saving,
                         Refusal& refusal) {
    constexpr size_t kMaxWrites = 4096;
    const auto [entry, added] = refusal.writes.try_emplace({saving.first_node, tensor.storage});
    if (!added) return;
    Finding finding{at.key(),
                    concat({op_text(at.call()), " wrote ", name_or(tensor.name, "a tensor"),
                            " in place after autograd had saved it, so backward failed."}),
                    {{"this call saved it for backward", saving.call}}};
    finding.urgency = Urgency::kCauseOfFailure;
    if (tensor.name != nullptr) finding.add_name(*tensor.name);
    if (at.in_phase(Phase::kOptimizer)) {
      finding.fix =
          "Call backward() on every loss that uses these weights before their optimizer "
          "steps, or compute the loss again after the step.";
    }
    entry->second = {at.line(), std::move(finding)};
    if (refusal.writes.size() > kMaxWrites) refusal.writes.erase(refusal.writes.begin());
  }

  std::map<uint64_t, Refusal> processes_;
};

}  // namespace

const RuleInfo kInplaceModification{
    "inplace-modification", make_rule<InplaceModification>, kRecordedProgram, false,
    "Use the out-of-place form, such as `x = x + y` or `inplace=False`, or write to a clone."};

}  // namespace torchtap::questions::check
