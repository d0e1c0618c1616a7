// As much of the wire format of Protocol Buffers as writing a Perfetto trace takes.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/escape.h"
#include "base/varint.h"

namespace torchtap::output {

// Appends the fields of a message to a string.
class Protobuf {
 public:
  explicit Protobuf(std::string& out) : out_(out) {}

  void number(uint32_t field, uint64_t value) {
    varint(field << 3 | kVarint);
    varint(value);
  }

  void fixed64(uint32_t field, uint64_t value) {
    varint(field << 3 | kFixed64);
    out_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void text(uint32_t field, std::string_view value) {
    message(field, [&] { append_utf8(out_, value); });
  }

  // The nested message is what `write` appends.
  template <typename Write>
  void message(uint32_t field, const Write& write) {
    varint(field << 3 | kSized);
    const size_t start = out_.size();
    write();
    insert_varint(start, out_.size() - start);
  }

 private:
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2 };

  void varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) out_ += static_cast<char>(value | 0x80);
    out_ += static_cast<char>(value);
  }

  void insert_varint(size_t offset, uint64_t value) {
    std::array<uint8_t, kMaxVarintBytes> bytes{};
    const auto size = static_cast<size_t>(put_varint(bytes.data(), value) - bytes.data());
    out_.insert(offset, reinterpret_cast<const char*>(bytes.data()), size);
  }

  std::string& out_;
};

}  // namespace torchtap::output
