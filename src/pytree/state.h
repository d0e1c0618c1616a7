// The Python objects that the module works with. They live until the process ends, under the GIL.
#pragma once

#include <array>
#include <cstdint>

#include "pytree/ref.h"

namespace torchtap::pytree {

// How an object is flattened. The kinds before Custom are the built-in ones, handled natively for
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
constexpr size_t kBuiltinKinds = static_cast<size_t>(Kind::Custom);

inline PyObject* intern(const char* text) {
  return own(PyUnicode_InternFromString, text).release();
}

// Interned names of attributes and JSON fields.
struct Names {
  PyObject* asdict = intern("_asdict");
  PyObject* children_spec = intern("children_spec");
  PyObject* context = intern("context");
  PyObject* default_factory = intern("default_factory");
  PyObject* fields = intern("_fields");
  PyObject* flatten_fn = intern("flatten_fn");
  PyObject* flatten_with_keys_fn = intern("flatten_with_keys_fn");
  PyObject* from_dumpable_context = intern("from_dumpable_context");
  PyObject* idx = intern("idx");
  PyObject* key = intern("key");
  PyObject* make = intern("_make");
  PyObject* maxlen = intern("maxlen");
  PyObject* name = intern("name");
  PyObject* dunder_name = intern("__name__");
  PyObject* serialized_type_name = intern("serialized_type_name");
  PyObject* to_dumpable_context = intern("to_dumpable_context");
  PyObject* type = intern("type");
  PyObject* unflatten_fn = intern("unflatten_fn");
  PyObject* value = intern("value");
};

struct State {
  const Names* names;
  PyObject* union_type;
  // The registry key of each built-in kind. For namedtuples it is the `namedtuple` function.
  std::array<PyObject*, kBuiltinKinds> builtin_types;

  // The rest is set by `configure`, and points at torch's objects once torch is imported.
  PyObject* nodes;             // dict: type to NodeDef
  PyObject* builtin_nodes;     // dict: built-in type to its original NodeDef
  PyObject* serialized_types;  // dict: type to serialised name and context converters
  PyObject* types_by_name;     // dict: serialised name to type
  PyObject* sequence_key;
  PyObject* mapping_key;
  PyObject* attribute_key;
  PyObject* constant_node;
  PyObject* spec_class;        // the Python subclass of Spec that new specs have
  PyObject* leaf_spec;         // the single LeafSpec instance
  PyObject* as_torch_spec;     // object -> torch's Python spec, or None if it is not a torch spec
  PyObject* split_torch_spec;  // torch's spec -> (type, context, children)
  PyObject* join_torch_spec;   // (type, context, children) -> torch's spec
  PyObject* exact_broadcast;   // bool: see `broadcast_to_spec`
  PyObject* dump_context;      // context -> JSON text
  PyObject* load_context;      // JSON text -> context
  PyObject* to_json;
  PyObject* from_json;

  // The values of `builtin_nodes` by kind, null where there is none.
  std::array<PyObject*, kBuiltinKinds> builtin_entries;
};

extern State state;

inline PyObject* builtin_type(Kind kind) { return state.builtin_types[static_cast<size_t>(kind)]; }

// The built-in kind that has `type` as its registry key, else Custom.
inline Kind builtin_kind(PyObject* type) {
  size_t kind = 0;
  while (kind < kBuiltinKinds && state.builtin_types[kind] != type) ++kind;
  return static_cast<Kind>(kind);
}

inline bool is_builtin_dict(Kind kind) {
  return kind == Kind::Dict || kind == Kind::OrderedDict || kind == Kind::DefaultDict;
}

void initialize_state();

// Sets the field of `state` that has this name.
void configure(PyObject* name, PyObject* value);

}  // namespace torchtap::pytree
