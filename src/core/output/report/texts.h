// How the page's data spells names and avoids repeating them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/escape.h"
#include "base/text/json_writer.h"

namespace torchtap::output {

// `text` cut to about `most_bytes`, between characters.
inline std::string clipped(std::string text, size_t most_bytes) {
  if (text.size() <= most_bytes) return text;
  while (most_bytes > 0 && (text[most_bytes] & 0xc0) == 0x80) --most_bytes;
  text.resize(most_bytes);
  return text + "...";
}

// A name from a trace as the page shows it.
inline std::string shown_name(std::string_view name) {
  constexpr size_t kMostNameBytes = 200;
  std::string text;
  append_escaped(text, name);
  return clipped(std::move(text), kMostNameBytes);
}

// A JSON array that holds each value once. Rows name a value by its place.
class JsonTable {
 public:
  // `write` writes one value.
  template <typename Write>
  uint32_t add(const Write& write) {
    std::string value;
    JsonWriter json(value);
    write(json);
    const auto [place, added] = places_.try_emplace(value, places_.size());
    if (added) items_.append(items_.empty() ? "" : ",").append(value);
    return place->second;
  }

  uint32_t add_text(std::string_view text) {
    return add([text](JsonWriter& json) { json.string(text); });
  }

  size_t bytes() const { return items_.size(); }
  void write(JsonWriter& json) const { json.raw("[" + items_ + "]"); }

 private:
  std::unordered_map<std::string, uint32_t> places_;
  std::string items_;
};

}  // namespace torchtap::output
