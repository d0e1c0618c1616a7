#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/text/json_writer.h"

namespace torchtap::output {

// A JSON array that holds each value once. Rows refer to a value by its index.
class JsonTable {
 public:
  // `write` writes one value.
  template <typename Write>
  uint32_t add(const Write& write) {
    std::string value;
    JsonWriter json(value);
    write(json);
    const auto [entry, added] = indices_.try_emplace(value, indices_.size());
    if (added) items_.append(items_.empty() ? "" : ",").append(value);
    return entry->second;
  }

  uint32_t add_text(std::string_view text) {
    return add([text](JsonWriter& json) { json.string(text); });
  }

  size_t bytes() const { return items_.size(); }
  void write(JsonWriter& json) const { json.raw("[" + items_ + "]"); }

 private:
  std::unordered_map<std::string, uint32_t> indices_;
  std::string items_;
};

}  // namespace torchtap::output
