// What the questions share in writing their answers, each of which is one JSON object.
// docs/json.md lists the fields.
#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/text/json_writer.h"
#include "core/model/named_memory.h"
#include "core/reader/progress.h"

namespace torchtap::questions {

// `write_fields(json)` writes the question's own fields. Every answer also has `warnings`.
template <typename WriteFields>
std::string make_answer(const std::vector<std::string>& warnings, const WriteFields& write_fields) {
  std::string out;
  JsonWriter json(out);
  json.open('{');
  write_fields(json);
  json.key("warnings").strings(warnings);
  json.close('}');
  return out;
}

// The JSON name of an enumerator, from the names of all of them in order.
template <typename Enum>
std::string_view name_among(Enum value, std::initializer_list<std::string_view> names) {
  return names.begin()[static_cast<size_t>(value)];
}

// For a comparison of two runs. It throws TraceError. `reason` follows "because".
[[noreturn]] void cannot_tell(const std::string& reason);

// The values of `run --steps`. Empty if all steps were recorded.
void write_windows(JsonWriter& json, std::string_view windows);

// The calls that an answer cites. A question keeps only their keys while it reads the trace, and
// fetches the calls in one more pass.
class CitedCalls {
 public:
  void want(const std::optional<CallKey>& key) {
    if (key) wanted_.insert(*key);
  }

  // The calls are numbered as at level `op`.
  void fetch(const std::string& path, Progress& progress);

  // Null if there is no key, or if --max-size has dropped the call in the meantime.
  const KeptEntry* find(const std::optional<CallKey>& key) const;

  // An answer can cite one call several times, and a `_foreach_` call can have thousands of
  // tensors. So such a call is written whole only once, and Python puts that object in the place of
  // each abridged repeat. With `briefly`, it is abridged the first time too.
  void write(JsonWriter& json, const std::optional<CallKey>& key, bool briefly = false) const;

  // A list of the calls' tensors that are views of named ones, such as a weight's transpose.
  void write_views(JsonWriter& json) const;

 private:
  std::set<CallKey> wanted_;
  std::map<CallKey, NamedEntry> found_;
  mutable std::set<const KeptEntry*> written_;
};

}  // namespace torchtap::questions
