// What a rule has to say about a run.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/reader/call.h"

namespace torchtap::questions::check {

// Findings are listed in this order, and then in the order of their rules.
enum class Urgency : uint8_t { kCauseOfFailure, kFailure, kHang, kAfterHang, kSilent };

struct Evidence {
  std::string note;  // What the call has to do with the finding.
  CallKey call;
};

struct Finding {
  CallKey call;
  std::string message;
  std::vector<Evidence> related{};
  std::string_view fix{};  // If it is not the rule's usual one.
  Urgency urgency = Urgency::kSilent;
  bool certain = true;
  // The processes whose exceptions it accounts for. `raised` does not repeat those.
  std::set<uint64_t> explains{};
  std::vector<int64_t> ranks{};      // The odd ones out.
  std::vector<std::string> names{};  // Of the first few tensors that it is about.
  size_t name_count = 0;
  // Further sentences, which need `call` itself.
  std::function<std::string(const Call&)> describe{};

  void add_name(const TensorName& name) {
    constexpr size_t kMaxNames = 8;
    if (name_count++ < kMaxNames) names.emplace_back(name.owner());
  }
};

// Why a rule has judged nothing, or only a part of the run.
struct Doubt {
  std::string reason;
  std::string_view flag{};     // The option of `run` that would settle it, if there is one.
  bool about_failure = false;  // The run may have hung, so it must not be called clean.
};

class Verdict {
 public:
  // A bug shows again at each step and on each rank, so a rule has one finding for each key, which
  // is usually a line. `make` is called for the first. Returns null beyond kMaxFindings.
  template <typename Make>
  Finding* report(uint64_t key, const Make& make) {
    if (const auto known = indices_.find(key); known != indices_.end()) {
      return &findings_[known->second];
    }
    if (findings_.size() == kMaxFindings) {
      overflowed_ = true;
      return nullptr;
    }
    indices_[key] = findings_.size();
    return &findings_.emplace_back(make());
  }

  // The same, for a finding about one or more named tensors.
  template <typename Make>
  Finding* report(uint64_t key, const TensorName* name, const Make& make) {
    Finding* finding = report(key, make);
    if (finding != nullptr && name != nullptr) add_name(key, *finding, *name);
    return finding;
  }

  // Only the first doubt of a rule is kept.
  void doubt(Doubt doubt) {
    if (!doubt_) doubt_ = std::move(doubt);
  }

  std::vector<Finding>& findings() { return findings_; }
  const std::optional<Doubt>& doubt() const { return doubt_; }
  bool overflowed() const { return overflowed_; }

  static constexpr size_t kMaxFindings = 20;

 private:
  void add_name(uint64_t key, Finding& finding, const TensorName& name);

  std::vector<Finding> findings_;
  std::map<uint64_t, size_t> indices_;
  std::set<uint64_t> named_;
  std::optional<Doubt> doubt_;
  bool overflowed_ = false;
};

// For a sentence: the name of a tensor, or of the parameter whose gradient it is, or `otherwise` if
// it has none.
std::string name_or(const TensorName* name, std::string_view otherwise);

// "rank 3", or "ranks 0-2, 5". They must be in ascending order.
std::string ranks_text(const std::vector<int64_t>& ranks);

}  // namespace torchtap::questions::check
