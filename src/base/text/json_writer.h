#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/escape.h"
#include "base/text/numbers.h"

namespace torchtap::base {

// Appends JSON to a string, and inserts the commas and colons. The caller balances the brackets.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  void open(char bracket) {
    next() += bracket;
    needs_comma_ = false;
  }
  void close(char bracket) {
    out_ += bracket;
    needs_comma_ = true;
  }
  JsonWriter& key(std::string_view name) {
    string(name);
    out_ += ": ";
    needs_comma_ = false;
    return *this;
  }

  void null() { next() += "null"; }
  void boolean(bool value) { next() += value ? "true" : "false"; }
  void string(std::string_view text) { append_json_string(next(), text); }
  void string_if(const std::optional<std::string_view>& text) { text ? string(*text) : null(); }
  void integer(std::integral auto value) { append_integer(next(), value); }
  void integer_if(bool present, std::integral auto value) { present ? integer(value) : null(); }
  void integer_if(const std::optional<uint64_t>& value) { value ? integer(*value) : null(); }
  void raw(std::string_view json) { next() += json; }

  // `write(item)` writes one element.
  void array(const auto& items, const auto& write) {
    open('[');
    for (const auto& item : items) write(item);
    close(']');
  }
  // An array of objects. `write_fields(item)` writes the keys and values of one.
  void objects(const auto& items, const auto& write_fields) {
    array(items, [&](const auto& item) {
      open('{');
      write_fields(item);
      close('}');
    });
  }
  void strings(const auto& texts) {
    array(texts, [this](std::string_view text) { string(text); });
  }
  void integers(const auto& numbers) {
    array(numbers, [this](auto number) { this->integer(number); });
  }

  // {"kind": "text"}, for values that JSON cannot represent, such as NaN.
  void tagged(std::string_view kind, std::string_view text) {
    open('{');
    key(kind).string(text);
    close('}');
  }

  void real(double value) {
    if (std::isfinite(value)) return append_float(next(), value);
    tagged("float", std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
  }

 private:
  std::string& next() {
    if (std::exchange(needs_comma_, true)) out_ += ", ";
    return out_;
  }

  std::string& out_;
  bool needs_comma_ = false;
};

}  // namespace torchtap::base
