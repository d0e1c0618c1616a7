// The Python objects that the module works with. They live until the process ends, under the GIL.
#pragma once

#include <array>
#include <cstdint>

#include "pytree/ref.h"

namespace torchtap::pytree {

// How an object is taken apart. The kinds before Custom are the stock ones, handled natively for
// as long as the registry holds their original entries.
enum class Kind : uint8_t {
  Tuple,
  List,
  Dict,
  OrderedDict,
  DefaultDict,
  Deque,
  NamedTuple,
  Custom,
  Leaf,
};
constexpr size_t kStockKinds = static_cast<size_t>(Kind::Custom);

// Interned names of attributes and JSON fields.
struct Names {
  PyObject* asdict;
  PyObject* children_spec;
  PyObject* context;
  PyObject* default_factory;
  PyObject* fields;
  PyObject* flatten_fn;
  PyObject* flatten_with_keys_fn;
  PyObject* from_dumpable_context;
  PyObject* idx;
  PyObject* key;
  PyObject* make;
  PyObject* maxlen;
  PyObject* name;
  PyObject* dunder_name;
  PyObject* serialized_type_name;
  PyObject* to_dumpable_context;
  PyObject* type;
  PyObject* unflatten_fn;
  PyObject* value;
};

struct State {
  Names names;
  PyObject* union_type;
  // The registry key of each stock kind. That of namedtuples is the `namedtuple` function.
  std::array<PyObject*, kStockKinds> stock_types;

  // The rest is set by `configure`, and points at torch's objects once torch is imported.
  PyObject* nodes;             // dict: type to NodeDef
  PyObject* stock_nodes;       // dict: stock type to its original NodeDef
  PyObject* serialized_types;  // dict: type to serialised name and context converters
  PyObject* types_by_name;     // dict: serialised name to type
  PyObject* sequence_key;
  PyObject* mapping_key;
  PyObject* attribute_key;
  PyObject* constant_node;
  PyObject* spec_class;        // the Python subclass of Spec that new specs have
  PyObject* leaf_spec;         // the one spec of a leaf
  PyObject* as_torch_spec;     // object -> torch's Python spec, or None if it is no torch spec
  PyObject* split_torch_spec;  // torch's spec -> (type, context, children)
  PyObject* join_torch_spec;   // (type, context, children) -> torch's spec
  PyObject* exact_broadcast;   // bool: see `broadcast_to_spec`
  PyObject* dump_context;      // context -> JSON text
  PyObject* load_context;      // JSON text -> context
  PyObject* to_json;
  PyObject* from_json;

  // The values of `stock_nodes` by kind, null where there is none.
  std::array<PyObject*, kStockKinds> stock_entries;
};

extern State state;

inline PyObject* stock_type(Kind kind) { return state.stock_types[static_cast<size_t>(kind)]; }

// The stock kind that has `type` as its registry key, else Custom.
inline Kind stock_kind(PyObject* type) {
  size_t kind = 0;
  while (kind < kStockKinds && state.stock_types[kind] != type) ++kind;
  return static_cast<Kind>(kind);
}

inline bool is_stock_dict(Kind kind) {
  return kind == Kind::Dict || kind == Kind::OrderedDict || kind == Kind::DefaultDict;
}

void initialize_state();

// Sets the field of `state` that has this name.
void configure(PyObject* name, PyObject* value);

}  // namespace torchtap::pytree
