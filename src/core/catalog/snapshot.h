// Note [Snapshot format]
// A snapshot holds facts and no verdicts, so that a later release judges an old one afresh. The
// live catalog is a snapshot too, written into memory. It is UTF-8 text, one record a line, with
// tabs between fields and commas between the items of a field:
//
//   torchtap-catalog VERSION
//   torch     TORCH_VERSION  NAME_OF_PRIVATEUSE1
//   key       NAME  DEVICE  "fallback" if it has one        each runtime key, before any `op`
//   op        SCHEMA  TABLE  TAGS  KEY:FILE[:boxed],...     each overload
//   native    NAME  KEYS  STRUCTURED_DELEGATE  AUTOGEN      each entry of native_functions.yaml
//   trait     NAME  TRAIT                                   what only Python knows of an overload
//   function  NAMESPACE  NAME  "wrap" if a tracer must  OPERATORS
//   end       NUMBER_OF_RECORDS
//
// TABLE has a letter for each key: `o` own kernel, `e` explicit composite, `i` implicit composite,
// `f` the key's fallback, `-` nothing. A capital marks a fallthrough.
//
// A reader passes over records, trailing fields and traits that it does not know, so VERSION rises
// only for a change that an older reader would misread. Every version stays readable.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "core/catalog/schema.h"
#include "core/catalog/text.h"

namespace torchtap::catalog {

inline constexpr std::string_view kSnapshotMagic = "torchtap-catalog";
inline constexpr unsigned kSnapshotVersion = 1;
inline constexpr size_t kLargestSnapshotBytes = size_t{64} << 20;

struct KeyFacts {
  std::string name;
  std::string device;  // "CUDA" for CUDA and SparseCUDA. Empty for a key above the backends.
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

// `text` is untrusted: every string of the result is printable. Throws CatalogError, whose message
// calls the text `source`.
Snapshot parse_snapshot(std::string_view text, std::string_view source);

// Puts the first and last line around `records`, which are whole lines.
std::string frame_snapshot(std::string_view records);

}  // namespace torchtap::catalog
