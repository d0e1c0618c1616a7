// What the notes of a segment define: its header, operators, signatures and origins.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/op_match.h"
#include "base/words.h"
#include "core/reader/facts.h"
#include "core/reader/origin.h"
#include "format/format.h"
#include "format/value_reader.h"
#include "format/values.h"

namespace torchtap::reader {

// The names of one of torch's enums.
class Names {
 public:
  void push_back(std::string_view name) {
    names_.emplace_back(name);
    hashes_.push_back(hash_text(name));
  }
  // A hash of the name, which unlike the code is the same in all versions of torch.
  uint64_t hash(uint64_t code) const { return code < hashes_.size() ? hashes_[code] : 0; }
  std::string_view operator[](uint64_t code) const {
    return code < names_.size() ? std::string_view(names_[code]) : "unknown";
  }

 private:
  std::vector<std::string> names_;
  std::vector<uint64_t> hashes_;
};

struct SegmentHeader {
  ProcessInfo process;
  uint64_t stream = 0;
  uint64_t sequence = 0;
  uint64_t open_calls = 0;  // Calls that began in earlier segments and have not ended.
  uint64_t time_ns = 0;
  uint64_t recorded = 0;  // The kRecorded flags.
  std::string torch_version;
  Names dtypes;
  Names layouts;
  Names memory_formats;
  Names device_types;
  std::string windows;  // The values of `--steps`, separated by commas. Empty if all were recorded.

  std::array<uint8_t, 256> dtype_bytes{};

  bool has(uint64_t option) const { return (recorded & option) != 0; }
  uint64_t element_bytes(uint8_t dtype) const { return dtype_bytes[dtype]; }
  uint64_t stream_key() const { return mix(process.key(), stream); }

  static SegmentHeader parse(Words words);
};

struct Parameter {
  std::string_view name;
  uint64_t flags = 0;
  Words default_value;  // Empty if it has none.
};

using Traits = __uint128_t;  // A bit for each Trait of model/semantics.h.

struct Operator {
  std::string_view name;      // "aten::add"
  std::string_view overload;  // "Tensor", or "default"
  std::string dotted_name;    // "aten.add.Tensor"
  std::vector<Parameter> parameters;
  uint64_t flags = 0;              // The kOperator flags.
  std::optional<EventKind> event;  // None for an event that a later version adds, too.
  mutable Traits traits = 0;       // A cache, since they are asked for at every call.

  bool has(uint64_t flag) const { return (flags & flag) != 0; }
};

struct Signature {
  Words values;  // Validated, so reading them cannot throw.
  size_t value_count = 0;
  size_t tensor_count = 0;
  uint64_t serial = 0;  // Unique among all traces being read, and never 0: a key for caches.
};

struct Arguments : Signature {
  const Operator* op = nullptr;
  Role role = Role::kKernel;
};

struct Results : Signature {
  uint64_t flags = 0;
};

// Owns the definitions of a segment, whose addresses are stable. A bad one throws Damage.
class Segment {
 public:
  explicit Segment(SegmentHeader header) : header_(std::move(header)) {}

  const SegmentHeader& header() const { return header_; }

  void define_operator(std::vector<Word> note);
  void define_arguments(std::vector<Word> note);
  void define_results(std::vector<Word> note);
  void define_text(std::vector<Word> note);
  void define_origin(std::vector<Word> note);
  void define_scopes(std::vector<Word> note);
  void define_name(Words note);

  // For each of these, number 0 stands for none.
  OptionalText text(uint64_t number) const {
    return number == 0 ? OptionalText() : defined(texts_, number - 1);
  }
  const Origin* origin(uint64_t number) const {
    return number == 0 ? nullptr : &defined(origins_, number - 1);
  }
  const Scopes* scopes(uint64_t number) const {
    return number == 0 ? nullptr : &defined(scopes_, number - 1);
  }
  const TensorName* name(uint64_t number) const {
    return number == 0 ? nullptr : &defined(names_, number - 1);
  }

  const Arguments& arguments(uint64_t number) const { return defined(arguments_, number); }
  const Results& results(uint64_t number) const { return defined(results_, number); }

 private:
  template <typename T>
  static const T& defined(const std::deque<T>& signatures, uint64_t number) {
    if (number >= signatures.size()) throw_undefined();
    return signatures[number];
  }
  [[noreturn]] static void throw_undefined();
  Words keep(std::vector<Word> note);
  Fusion read_fusion(ValueReader& reader) const;

  SegmentHeader header_;
  std::vector<std::vector<Word>> notes_;
  size_t word_count_ = 0;
  std::unordered_map<uint64_t, Operator> operators_;
  std::deque<Arguments> arguments_;
  std::deque<Results> results_;
  std::deque<std::string_view> texts_;
  std::deque<Origin> origins_;
  std::deque<Scopes> scopes_;
  std::deque<TensorName> names_;
  size_t name_bytes_ = 0;
};

}  // namespace torchtap::reader
