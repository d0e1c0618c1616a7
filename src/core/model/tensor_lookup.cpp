#include "core/model/tensor_lookup.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/escape.h"
#include "base/text/strings.h"
#include "core/model/listing.h"
#include "core/model/module_path.h"

namespace torchtap::model {
namespace {

constexpr size_t kSuggestedNames = 3;
constexpr size_t kListedChoices = 8;

using NameSet = std::set<std::string, std::less<>>;

void collect_names(const Call& call, NameSet& names) {
  for (const auto* list : {&call.input_names, &call.output_names}) {
    for (const TensorName* name : *list) {
      if (name != nullptr && !names.contains(name->name)) names.insert(name->name);
    }
  }
}

// Wrappers such as DDP and PEFT put a prefix in front of a name, so the names that contain the word
// are likelier than those with a similar spelling.
std::string unknown_name_text(const std::string& word, const NameSet& recorded) {
  const std::string start = quoted(word) + " is not a tensor of this trace";
  if (recorded.empty()) return start + ", which has no names because no model was called";
  Strings names = map_to_vector(recorded, shown_path);
  sort_unique(names);
  const std::string wanted = shown_path(word);
  Strings near;
  std::ranges::copy_if(names, std::back_inserter(near),
                       [&](const std::string& name) { return has_part(name, wanted); });
  std::ranges::stable_sort(near, {}, &std::string::size);
  if (near.empty()) {
    for (Views rest(names.begin(), names.end()); !rest.empty() && near.size() < kSuggestedNames;) {
      std::erase(rest, near.emplace_back(nearest(wanted, rest)));
    }
  }
  near.resize(std::min(near.size(), kSuggestedNames));
  return concat({start, "; the nearest names are ", join(map_to_vector(near, in_quotes), ", "),
                 ", and `torchtap show --only-events` lists each model's"});
}

// What one model of one process calls by the wanted name.
struct Bearer {
  TensorName name;
  ProcessInfo process;
  uint64_t process_key = 0;
  std::optional<uint64_t> first_use;  // An index.
  std::optional<uint64_t> number;     // Of the last tensor up to the query's call.
  uint64_t storage = 0;
  bool in_queried_call = false;
};

class NameSearch {
 public:
  explicit NameSearch(const NameQuery& query) : query_(query), wanted_(shown_path(query.name)) {}

  void add(const Entry& entry) {
    const Call& call = *entry.call;
    if (entry.index == query_.at && !call.is_event()) queried_process_ = call.process_key();
    collect_names(call, names_);
    for (size_t index = 0; index < call.input_names.size(); ++index) {
      if (is_wanted(call.input_names[index])) add_use(entry, index, false);
    }
    for (size_t index = 0; index < call.output_names.size(); ++index) {
      if (is_wanted(call.output_names[index])) add_use(entry, index, true);
    }
  }

  FoundTensor result() const {
    if (bearers_.empty()) throw TraceError(unknown_name_text(query_.name, names_));
    std::vector<const Bearer*> all;
    all.reserve(bearers_.size());
    for (const auto& [key, bearer] : bearers_) all.push_back(&bearer);
    std::ranges::stable_sort(all, {}, [](const Bearer* bearer) { return bearer->process.rank; });

    std::vector<const Bearer*> left = all;
    std::erase_if(left, [this](const Bearer* bearer) { return !is_chosen(*bearer); });
    if (left.empty()) {
      throw TraceError(concat({"no such rank, process or model has ", quoted(query_.name),
                               "; the choices are ", choices_text(all, true)}));
    }
    prefer(left, [this](const Bearer* bearer) { return bearer->process_key == queried_process_; });
    prefer(left, [](const Bearer* bearer) { return bearer->in_queried_call; });
    const Bearer& found = *left.front();
    // Two models can share a module, as a model and its compiled wrapper do.
    const auto is_same = [&](const Bearer* other) {
      return other == &found || (found.number && other->number == found.number);
    };
    if (!std::ranges::all_of(left, is_same)) {
      throw TraceError(concat({quoted(query_.name), " names ", counted(left.size(), "tensor"),
                               "; choose one: ", choices_text(left, false)}));
    }
    if (found.number) return {*found.number, found.name};
    throw TraceError(found.first_use ? concat({"no call has used ", quoted(query_.name),
                                               " by that index; the first is call ",
                                               std::to_string(*found.first_use)})
                                     : "no recorded call uses " + quoted(query_.name));
  }

 private:
  bool is_wanted(const TensorName* name) const {
    return name != nullptr && name->name.size() >= wanted_.size() &&
           (name->name == wanted_ || shown_path(name->name) == wanted_);
  }

  void add_use(const Entry& entry, size_t index, bool is_result) {
    const Call& call = *entry.call;
    const TensorName& name = *(is_result ? call.output_names : call.input_names)[index];
    Bearer& bearer =
        bearers_
            .try_emplace({call.process_key(), name.model},
                         Bearer{name, call.header().process, call.process_key(), {}, {}})
            .first->second;
    const uint64_t number = (is_result ? entry.outputs : entry.inputs)[index];
    if (number == kUnnumbered) return;
    if (!bearer.first_use) bearer.first_use = entry.index;
    if (entry.index > query_.at || bearer.in_queried_call) return;
    bearer.in_queried_call = entry.index == query_.at && !call.is_event();
    // `weight.detach()` has the name too. The tensor that calls write is the one that users mean.
    const uint64_t storage = (is_result ? call.outputs : call.inputs)[index].storage;
    const bool is_written = !is_result && is(call, Trait::kWritesArguments);
    if (bearer.number && storage == bearer.storage && !is_written && !bearer.in_queried_call)
      return;
    bearer.name = name;
    bearer.number = number;
    bearer.storage = storage;
  }

  bool is_chosen(const Bearer& bearer) const {
    const auto& model = query_.model;
    return query_.rank.value_or(bearer.process.rank) == bearer.process.rank &&
           query_.pid.value_or(bearer.process.pid) == bearer.process.pid &&
           (!model || *model == bearer.name.model_class ||
            *model == std::to_string(bearer.name.model));
  }

  template <typename Test>
  static void prefer(std::vector<const Bearer*>& bearers, const Test& test) {
    if (std::ranges::any_of(bearers, test)) std::erase_if(bearers, std::not_fn(test));
  }

  // "--rank 0, --rank 1", with the options that tell the bearers apart, or with `all` of them.
  static std::string choices_text(const std::vector<const Bearer*>& bearers, bool all) {
    std::set<int64_t> ranks;
    std::set<uint64_t> processes;
    for (const Bearer* bearer : bearers) {
      ranks.insert(bearer->process.rank);
      processes.insert(bearer->process_key);
    }
    Strings choices;
    for (const Bearer* bearer :
         std::span(bearers).first(std::min(bearers.size(), kListedChoices))) {
      const ProcessInfo& process = bearer->process;
      Strings words;
      if (process.rank >= 0 && (all || ranks.size() > 1)) {
        words.push_back("--rank " + std::to_string(process.rank));
      }
      if (processes.size() > ranks.size() || (process.rank < 0 && (all || ranks.size() > 1))) {
        words.push_back("--pid " + std::to_string(process.pid));
      }
      if (all || bearers.size() > processes.size()) {
        words.push_back(concat({"--model ", std::to_string(bearer->name.model), " (",
                                printable(bearer->name.model_class), ")"}));
      }
      choices.push_back(join(words, " "));
    }
    return join(choices, ", ") + (bearers.size() > kListedChoices ? ", ..." : "");
  }

  const NameQuery& query_;
  std::string wanted_;
  NameSet names_;
  std::map<std::pair<uint64_t, uint64_t>, Bearer> bearers_;  // By process and model.
  std::optional<uint64_t> queried_process_;
};

}  // namespace

FoundTensor find_tensor(const std::string& path, const NameQuery& query, Progress& progress) {
  if (!Reader(path).any_recorded(kRecordedProgram)) {
    throw TraceError(concat({quoted(query.name), " is not a tensor number, and ",
                             lacks_program_facts("names of tensors")}));
  }
  NameSearch search(query);
  Listing(path, {.events = true}).visit(progress, [&](const Entry& entry) {
    search.add(entry);
    return true;
  });
  return search.result();
}

std::optional<std::string> unknown_tensor_pattern(const std::vector<std::string>& paths,
                                                  const std::vector<std::string>& patterns,
                                                  Progress& progress) {
  Reader reader(paths);
  reader.include_events();
  NameSet names;
  while (const Call* call = reader.next()) {
    progress.tick(reader);
    collect_names(*call, names);
  }
  for (const std::string& pattern : patterns) {
    const auto matches = [&](const std::string& name) { return name_matches(pattern, name); };
    if (std::ranges::none_of(names, matches)) return unknown_name_text(pattern, names);
  }
  return std::nullopt;
}

}  // namespace torchtap::model
