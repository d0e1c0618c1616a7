#include "core/questions/coverage/paths.h"

#include <charconv>
#include <map>
#include <utility>

#include "core/catalog/output.h"
#include "core/model/listing.h"

namespace torchtap::questions::coverage {
namespace {

// The stand-in takes about a millisecond for a call. A growing KV cache gives a new size for each
// token, and Adam a new number for each step.
constexpr size_t kMaxSimilarCalls = 64;
constexpr size_t kMaxSimilarSignatures = 10'000;
constexpr size_t kMaxPaths = 100'000;

// Turns the stand-in's calls, which come with each call before those that it made, into parts.
class PathReader {
 public:
  PathReader(const Backend& backend, std::vector<Path>& paths) : backend_(backend), paths_(paths) {}

  void add(const Call& call) {
    close_to(call.depth);
    if (call.depth == 0) enter_scope(call);
    if (parts_ == nullptr) return;
    if (parts_ == &path_->forward.parts) path_->graph = add_to_graph(path_->graph, call);

    Open open{call, facts_of(backend_, call)};
    CallFacts& facts = open.facts;
    if (facts.op != nullptr) {
      // A verdict on the backend's own kernel has already been checked against its dtypes.
      Verdict direct = backend_.judge_directly(*facts.op, facts.layout);
      if (direct.kernel != Kernel::kOwn) facts.verdict = std::move(direct);
    }
    if (!open_.empty()) open_.back().has_children = true;
    open_.push_back(std::move(open));
  }

  void close_to(size_t depth) {
    while (!open_.empty() && open_.back().call.depth >= depth) {
      Open open = std::move(open_.back());
      open_.pop_back();
      close(open);
    }
  }

 private:
  struct Open {
    Call call;
    CallFacts facts;
    bool has_children = false;
    bool has_gap = false;
  };

  // "forward 12" or "backward 12". A call outside these only prepares arguments.
  void enter_scope(const Call& call) {
    const std::string_view scope = call.scopes().empty() ? "" : call.scopes()[0];
    const std::string_view digits = scope.substr(scope.find(' ') + 1);
    size_t number = paths_.size();
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    std::vector<Part>* parts = nullptr;
    if (number < paths_.size()) {
      path_ = &paths_[number];
      parts = scope.starts_with("forward") ? &path_->forward.parts : &path_->backward.parts;
      // The forward call has ended, so any failure was in the backward pass.
      if (parts == &path_->backward.parts)
        path_->backward.failure += std::exchange(path_->forward.failure, {});
    }
    parts_ = parts;
    if (parts != nullptr && std::exchange(known_for_, parts) != parts) known_.clear();
  }

  static bool is_on_stand_in(const Call& call) {
    bool found = false;
    const auto check = [&](const Value& tensor) {
      found = found ||
              !one_of(call.header().device_types[tensor.tensor().device.type], {"cpu", "meta"});
    };
    for_each_tensor(call.arguments->values, check);
    if (call.finished()) for_each_tensor(call.results->values, check);
    return found || (call.arguments->tensor_count == 0 && call.failed());
  }

  void close(Open& open) {
    const Verdict& verdict = open.facts.verdict;
    const bool is_composite =
        verdict.kernel == Kernel::kComposite || (open.facts.op == nullptr && open.has_children);
    bool is_part = !is_composite && !open.call.marker() && is_on_stand_in(open.call);
    if (!open_.empty()) open_.back().has_gap |= open.has_gap || (is_part && !verdict.runs());
    if (is_composite) {
      is_part = open.facts.op != nullptr && open.call.at(Level::kOp) && !open.has_gap &&
                !open.call.failed() && is_on_stand_in(open.call);
    }
    if (!is_part) return;
    if (parts_ == &path_->forward.parts) path_->reads_values |= open.facts.reads_values;
    if (open.facts.op == nullptr) {
      open.facts.verdict = {Kernel::kUnknown, "the catalog lacks it"};
    }

    Strings composites;
    for (const Open& outer : open_) {
      const Op* op = outer.facts.op;
      if (op != nullptr && op->schema.space == "aten" && op->is_explicit_composite() &&
          !op->is_implicit_composite() && outer.facts.verdict.kernel == Kernel::kComposite) {
        std::erase(composites, op->full_name);
        composites.insert(composites.begin(), op->full_name);
      }
    }
    const auto [known, is_new] =
        known_.try_emplace({open.call.arguments->serial, composites}, parts_->size());
    if (is_new) {
      parts_->push_back({std::move(open.call), std::move(open.facts), 0, std::move(composites)});
    }
    ++(*parts_)[known->second].count;
  }

  const Backend& backend_;
  std::vector<Path>& paths_;
  Path* path_ = nullptr;
  std::vector<Part>* parts_ = nullptr;
  const std::vector<Part>* known_for_ = nullptr;
  std::map<std::pair<uint64_t, Strings>, size_t> known_;
  std::vector<Open> open_;
};

}  // namespace

uint64_t add_to_graph(uint64_t graph, const Call& call) {
  const bool built_node = call.at(Level::kOp) && call.nodes > 0;
  return built_node ? mix(graph, hash_text(call.op().dotted_name)) : graph;
}

std::vector<Path> read_paths(const Backend& backend, const Strings& traces,
                             const Strings& failures) {
  std::vector<Path> paths(failures.size());
  for (size_t index = 0; index < paths.size(); ++index) {
    paths[index].forward.failure = printable(failures[index]);
  }
  for (const std::string& trace : traces) {
    PathReader reader(backend, paths);
    Listing listing(trace, {.level = Level::kAll});
    for (size_t budget = SIZE_MAX; const Entry* entry = listing.next(budget);)
      reader.add(*entry->call);
    reader.close_to(0);
  }
  return paths;
}

std::string describe_stand_in(const Backend& backend) {
  const Catalog& catalog = backend.catalog();
  Strings kernels;
  Strings autograd_kernels;
  for (const Op& op : catalog.ops()) {
    const bool implicit = op.is_implicit_composite();
    if (op.schema.space != "aten" || !(implicit || op.is_explicit_composite())) continue;
    const bool opaque = backend.has_device_code(op);
    if (opaque || is_placeholder(op) || backend.judge_directly(op).kernel == Kernel::kOwn) {
      kernels.push_back(op.full_name);
    }
    if ((opaque && implicit) || backend.has_own_autograd(op))
      autograd_kernels.push_back(op.full_name);
  }

  // Composites treat CUDA and XPU as they do PrivateUse1, and this build may hold the real ones.
  const Key* key = backend.key();
  const bool as_itself = key != nullptr && !one_of(key->name, {"CUDA", "XPU"});
  const Op* fused = catalog.find("aten::_scaled_dot_product_fused_attention_overrideable");
  const Op* choice = catalog.find("aten::_fused_sdp_choice");
  const bool never_chosen = key != nullptr && key->source == catalog::Source::kLive &&
                            choice != nullptr && choice->has_trait("no_plugin_choice");
  return catalog::json_line([&](JsonWriter& json) {
    json.key("key").string(as_itself ? key->name : "PrivateUse1");
    json.key("kernels").strings(kernels);
    json.key("autograd_kernels").strings(autograd_kernels);
    json.key("fused_attention")
        .boolean(fused != nullptr && !never_chosen && backend.judge_directly(*fused).runs());
  });
}

Paths::Paths(bool all_signatures)
    : max_similar_(all_signatures ? kMaxSimilarSignatures : kMaxSimilarCalls) {}

void Paths::finish(std::vector<Path> paths) {
  is_collecting_ = false;
  paths_ = std::move(paths);
  paths_.resize(calls_.size(), {.forward = {.failure = "it was not run"}});
}

void Paths::give_up(std::string reason) {
  is_collecting_ = false;
  obstacle_ = std::move(reason);
}

FoundPath Paths::find(const Call& call) {
  if (!obstacle_.empty()) return {};
  std::string types = concat({call.op().dotted_name, call.grad_enabled() == false ? "-" : "+"});
  const std::string signature = types + signature_key(call);
  // A value's first word has its kind, and a tensor's dtype, rank and flags.
  for (ValueReader reader(call.arguments->values); !reader.done(); reader.value()) {
    types.append(reinterpret_cast<const char*>(reader.rest().data()), sizeof(Word));
  }

  const auto exact = by_signature_.find(signature);
  if (is_collecting()) {
    if (exact != by_signature_.end() || calls_.size() == kMaxPaths) return {};
    if (Similar& similar = by_types_[types]; similar.count < max_similar_) {
      similar = {similar.count + 1, calls_.size()};
      by_signature_.emplace(signature, calls_.size());
      calls_.push_back(call_object(call, 0));
    }
    return {};
  }
  if (exact != by_signature_.end()) return {&paths_[exact->second], false};
  const auto similar = by_types_.find(types);
  return similar != by_types_.end() ? FoundPath{&paths_[similar->second.last], true} : FoundPath{};
}

}  // namespace torchtap::questions::coverage
