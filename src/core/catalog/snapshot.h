// Note [Snapshot format]
// A snapshot holds raw facts and no verdicts, so that a later torchtap can apply its own rules to
// an old snapshot. The catalog of the installed torch is read as a snapshot too, written to memory.
// The format is UTF-8 text with one record per line, tabs between fields, and commas between the
// items of a field:
//
//   torchtap-catalog VERSION
//   torch     TORCH_VERSION  NAME_OF_PRIVATEUSE1
//   key       NAME  DEVICE  "fallback" if it has one        each runtime key, before any `op`
//   op        SCHEMA  TABLE  TAGS  KEY:FILE[:boxed],...     each overload
//   native    NAME  KEYS  STRUCTURED_DELEGATE  AUTOGEN      each entry of native_functions.yaml
//   trait     NAME  TRAIT                                   a fact that only Python can read
//   function  NAMESPACE  NAME  "wrap" if a tracer must wrap it  OPERATORS
//   end       NUMBER_OF_RECORDS
//
// TABLE has a letter for each key: `o` own kernel, `e` explicit composite, `i` implicit composite,
// `f` the key's fallback, `-` nothing. A capital marks a fallthrough.
//
// A reader skips records, trailing fields and traits that it does not know, so VERSION increases
// only for a change that an older reader would misread. Every earlier version stays readable.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/text/strings.h"
#include "core/catalog/schema.h"

namespace torchtap::catalog {

inline constexpr std::string_view kSnapshotMagic = "torchtap-catalog";
inline constexpr unsigned kSnapshotVersion = 1;
inline constexpr size_t kMaxSnapshotBytes = size_t{64} << 20;

struct KeyFacts {
  std::string name;
  std::string device;  // "CUDA" for CUDA and SparseCUDA. Empty for a non-backend key.
  bool has_fallback = false;
};

struct Registration {
  std::string key;
  std::string file;
  bool boxed = false;  // Generic or written in Python, rather than a typed C++ function.
};

struct OpFacts {
  Schema schema;
  std::string table;
  Strings tags;
  std::vector<Registration> registered;
};

struct NativeFacts {
  std::string name;
  Strings keys;
  std::string delegate;
  Strings autogen;
};

struct TraitFacts {
  std::string name;
  std::string trait;
};

struct FunctionFacts {
  std::string space;
  std::string name;
  bool wrap = false;
  Strings operators;
};

struct Snapshot {
  std::string torch_version;
  std::string private_backend;
  std::vector<KeyFacts> keys;
  std::vector<OpFacts> ops;
  std::vector<NativeFacts> natives;
  std::vector<TraitFacts> traits;
  std::vector<FunctionFacts> functions;
};

bool looks_like_snapshot(std::string_view text);

// `text` is untrusted, so every string in the result is escaped for printing. Throws CatalogError.
// `source` is the snapshot's name in messages.
Snapshot parse_snapshot(std::string_view text, std::string_view source);

// Adds the header line and the `end` line to `records`, which must be whole lines.
std::string frame_snapshot(std::string_view records);

}  // namespace torchtap::catalog
