// The functions of `torchtap.pytree._native`. The package's Python files configure it on import.
//
// Every function is built from three pieces: Walk (walk.h) visits a tree without recursing,
// Classifier (classifier.h) asks the registry which objects are nodes, and a spec (spec.h) stores a
// tree's structure as one flat array. Built-in containers are handled natively, and all other node
// types by calling their registered Python functions.
#include "pytree/arguments.h"
#include "pytree/compare.h"
#include "pytree/flatten.h"
#include "pytree/iterator.h"
#include "pytree/map.h"
#include "pytree/paths.h"
#include "pytree/prefix.h"
#include "pytree/serialize.h"
#include "pytree/spec_object.h"

namespace torchtap::pytree {

namespace {

struct Function {
  Signature signature;
  const char* doc;
  Ref (*body)(const Arguments&);
};

std::pair<Ref, Ref> leaves_and_spec(const Arguments& args) {
  Refs leaves;
  SpecBuilder builder;
  flatten(args[0], args.optional(1), leaves, builder);
  return {move_to_list(leaves), wrap_spec(std::move(builder.nodes()))};
}

Mapping unfiltered(const Arguments& args) {
  return {args[0], args[1], args.optional(2), args.rests()};
}

Mapping filtered(const Arguments& args, Filter (*make_filter)(PyObject*)) {
  return {args[1], args[2], args.optional(3), {}, make_filter(args[0])};
}

constexpr Function kFunctions[] = {
    // Flattening
    {{"tree_flatten", {"tree", "is_leaf"}, 1},
     "tree_flatten(tree, is_leaf=None)\n--\n\n"
     "Return a list of the leaves, and the TreeSpec that rebuilds the tree from them.",
     [](const Arguments& args) {
       auto [leaves, spec] = leaves_and_spec(args);
       return make_pair(std::move(leaves), std::move(spec));
     }},

    {{"tree_structure", {"tree", "is_leaf"}, 1},
     "tree_structure(tree, is_leaf=None)\n--\n\nReturn the TreeSpec of a tree.",
     [](const Arguments& args) { return leaves_and_spec(args).second; }},

    {{"tree_leaves", {"tree", "is_leaf"}, 1},
     "tree_leaves(tree, is_leaf=None)\n--\n\nReturn a list of the leaves.",
     [](const Arguments& args) {
       Refs leaves;
       as_generator([&] { collect_leaves(args[0], args.optional(1), leaves); });
       return move_to_list(leaves);
     }},

    {{"tree_iter", {"tree", "is_leaf"}, 1},
     "tree_iter(tree, is_leaf=None)\n--\n\nReturn an iterator that finds each leaf on demand.",
     [](const Arguments& args) { return iterate_leaves(args[0], args.optional(1)); }},

    {{"tree_is_leaf", {"tree", "is_leaf"}, 1},
     "tree_is_leaf(tree, is_leaf=None)\n--\n\nReturn whether `tree` is a leaf.",
     [](const Arguments& args) {
       PyObject* is_leaf = args.optional(1);
       return boolean((is_leaf != nullptr && truth(call(is_leaf, args[0]))) ||
                      Classifier().kind_of(args[0]) == Kind::Leaf);
     }},

    {{"tree_unflatten", {"leaves", "treespec"}, 2},
     "tree_unflatten(leaves, treespec)\n--\n\nBuild the tree that has these leaves and this spec.",
     [](const Arguments& args) {
       if (const Ref spec = try_spec(args[1])) return unflatten_iterable(view_of(spec), args[0]);
       // Like torch, take the arguments in optree's order too.
       if (const Ref spec = try_spec(args[0])) return unflatten_iterable(view_of(spec), args[1]);
       return require_spec("tree_unflatten", args[1]);
     }},

    {{"tree_flatten_with_path", {"tree", "is_leaf"}, 1},
     "tree_flatten_with_path(tree, is_leaf=None)\n--\n\n"
     "Return a list of (key path, leaf) pairs, and the TreeSpec.",
     [](const Arguments& args) {
       Ref spec = leaves_and_spec(args).second;
       return make_pair(leaves_with_paths(args[0], args.optional(1)), std::move(spec));
     }},

    {{"tree_leaves_with_path", {"tree", "is_leaf"}, 1},
     "tree_leaves_with_path(tree, is_leaf=None)\n--\n\nReturn a list of (key path, leaf) pairs.",
     [](const Arguments& args) { return leaves_with_paths(args[0], args.optional(1)); }},

    // Mapping
    {{"tree_map", {"func", "tree", "is_leaf"}, 2, true},
     "tree_map(func, tree, *rests, is_leaf=None)\n--\n\n"
     "Return a tree like `tree` of `func(leaf, *others)`, where `others` are the subtrees at\n"
     "the leaf's position in each tree of `rests`.",
     [](const Arguments& args) { return map_tree(unfiltered(args)); }},

    {{"tree_map_", {"func", "tree", "is_leaf"}, 2, true},
     "tree_map_(func, tree, *rests, is_leaf=None)\n--\n\n"
     "Like `tree_map`, but discard the results and return `tree` itself.",
     [](const Arguments& args) {
       for_each_leaf(unfiltered(args));
       return Ref::borrow(args[1]);
     }},

    {{"tree_map_with_path", {"func", "tree", "is_leaf"}, 2, true},
     "tree_map_with_path(func, tree, *rests, is_leaf=None)\n--\n\n"
     "Like `tree_map`, with the leaf's key path as the first argument of `func`.",
     [](const Arguments& args) { return map_tree_with_path(unfiltered(args)); }},

    {{"tree_map_only", {"", "func", "tree", "is_leaf"}, 3},
     "tree_map_only(type_or_types_or_pred, /, func, tree, is_leaf=None)\n--\n\n"
     "Like `tree_map`, for the leaves of these types or that the predicate accepts.",
     [](const Arguments& args) {
       return map_tree(filtered(args, Filter::from_types_or_predicate));
     }},

    {{"tree_map_only_", {"", "func", "tree", "is_leaf"}, 3},
     "tree_map_only_(type_or_types_or_pred, /, func, tree, is_leaf=None)\n--\n\n"
     "Like `tree_map_`, for the leaves of these types or that the predicate accepts.",
     [](const Arguments& args) {
       for_each_leaf(filtered(args, Filter::from_types_or_predicate));
       return Ref::borrow(args[2]);
     }},

    {{"tree_all", {"pred", "tree", "is_leaf"}, 2},
     "tree_all(pred, tree, is_leaf=None)\n--\n\nReturn whether `pred` holds for every leaf.",
     [](const Arguments& args) { return boolean(!any_leaf_returns(false, unfiltered(args))); }},

    {{"tree_any", {"pred", "tree", "is_leaf"}, 2},
     "tree_any(pred, tree, is_leaf=None)\n--\n\nReturn whether `pred` holds for some leaf.",
     [](const Arguments& args) { return boolean(any_leaf_returns(true, unfiltered(args))); }},

    {{"tree_all_only", {"", "pred", "tree", "is_leaf"}, 3},
     "tree_all_only(type_or_types, /, pred, tree, is_leaf=None)\n--\n\n"
     "Return whether `pred` holds for every leaf of these types.",
     [](const Arguments& args) {
       return boolean(!any_leaf_returns(false, filtered(args, Filter::instances_of)));
     }},

    {{"tree_any_only", {"", "pred", "tree", "is_leaf"}, 3},
     "tree_any_only(type_or_types, /, pred, tree, is_leaf=None)\n--\n\n"
     "Return whether `pred` holds for some leaf of these types.",
     [](const Arguments& args) {
       return boolean(any_leaf_returns(true, filtered(args, Filter::instances_of)));
     }},

    // Prefixes
    {{"flatten_up_to", {"", ""}, 2},
     nullptr,
     [](const Arguments& args) {
       Refs subtrees;
       flatten_up_to(view_of(require_spec("flatten_up_to", args[0])), args[1], subtrees);
       return move_to_list(subtrees);
     }},

    {{"broadcast_prefix", {"prefix_tree", "full_tree", "is_leaf"}, 2},
     "broadcast_prefix(prefix_tree, full_tree, is_leaf=None)\n--\n\n"
     "Return each leaf of `prefix_tree` once for every leaf below its position in `full_tree`.",
     [](const Arguments& args) { return broadcast_prefix(args[0], args[1], args.optional(2)); }},

    {{"_broadcast_to_and_flatten", {"tree", "treespec", "is_leaf"}, 2},
     "_broadcast_to_and_flatten(tree, treespec, is_leaf=None)\n--\n\n"
     "Like `broadcast_prefix` against a spec, but return None if `tree` is not a prefix of it.",
     [](const Arguments& args) { return broadcast_to_spec(args[0], args[1], args.optional(2)); }},

    // Specs
    {{"treespec_dumps", {"treespec", "protocol"}, 1},
     "treespec_dumps(treespec, protocol=None)\n--\n\nReturn the JSON text that torch would write.",
     [](const Arguments& args) {
       return dump_spec(view_of(require_spec("treespec_dumps", args[0])), args.optional(1));
     }},

    {{"treespec_loads", {"serialized"}, 1},
     "treespec_loads(serialized)\n--\n\nRead a TreeSpec from the text of `treespec_dumps`.",
     [](const Arguments& args) { return wrap_spec(load_spec(args[0])); }},

    {{"construct", {"", "", "", ""}, 4},
     nullptr,
     [](const Arguments& args) { return construct_spec(args[0], args[1], args[2], args[3]); }},

    {{"children", {""}, 1},
     nullptr,
     [](const Arguments& args) { return child_specs(require_spec("children", args[0])); }},

    {{"equal", {"", ""}, 2},
     nullptr,
     [](const Arguments& args) {
       const Ref spec = require_spec("equal", args[0]);
       const Ref other = require_spec("equal", args[1]);
       return boolean(specs_equal(view_of(spec), view_of(other)));
     }},

    {{"hash", {""}, 1},
     nullptr,
     [](const Arguments& args) {
       const Ref spec = require_spec("hash", args[0]);
       return own(PyLong_FromSsize_t, spec_hash(view_of(spec)));
     }},

    {{"repr", {"", ""}, 2},
     nullptr,
     [](const Arguments& args) {
       const Py_ssize_t indent = PyLong_AsSsize_t(args[1]);
       if (PyErr_Occurred() != nullptr) throw PythonError{};
       return spec_repr(view_of(require_spec("repr", args[0])), indent);
     }},

    {{"to_torch", {""}, 1},
     nullptr,
     [](const Arguments& args) {
       return to_torch_spec(view_of(require_spec("to_torch", args[0])));
     }},

    {{"from_torch", {""}, 1},
     nullptr,
     [](const Arguments& args) { return require_spec("from_torch", args[0]); }},

    // Classes
    {{"is_namedtuple_class", {"cls"}, 1},
     "is_namedtuple_class(cls)\n--\n\nReturn whether `cls` is a namedtuple class or a subclass.",
     [](const Arguments& args) { return boolean(is_namedtuple_class(args[0])); }},

    {{"is_structseq_class", {"cls"}, 1},
     "is_structseq_class(cls)\n--\n\nReturn whether `cls` is a struct sequence class.",
     [](const Arguments& args) { return boolean(is_structseq_class(args[0])); }},
};

// A template, so that the binding of the arguments is compiled for each signature.
template <size_t kIndex>
PyObject* invoke(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count,
                 PyObject* keywords) {
  return guarded([&] {
    constexpr const Function& kFunction = kFunctions[kIndex];
    return kFunction.body({kFunction.signature, {args, static_cast<size_t>(count)}, keywords});
  });
}

template <class Callable>
PyCFunction as_method(Callable* callable) noexcept {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(callable));
}

PyObject* configure_all(PyObject* /*module*/, PyObject* /*args*/, PyObject* settings) {
  return guarded([&] {
    Py_ssize_t position = 0;
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    while (settings != nullptr && PyDict_Next(settings, &position, &name, &value) != 0) {
      configure(name, value);
    }
    return none();
  });
}

template <size_t... kIndices>
PyMethodDef* method_table(std::index_sequence<kIndices...> /*indices*/) noexcept {
  static PyMethodDef methods[] = {
      {kFunctions[kIndices].signature.function, as_method(invoke<kIndices>),
       METH_FASTCALL | METH_KEYWORDS, kFunctions[kIndices].doc}...,
      {"configure", as_method(configure_all), METH_VARARGS | METH_KEYWORDS, nullptr},
      {},
  };
  return methods;
}

PyMethodDef* const methods = method_table(std::make_index_sequence<std::size(kFunctions)>());

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "torchtap.pytree._native", nullptr, -1, methods, {}, {}, {}, {}};

Ref create_module() {
  initialize_state();
  create_iterator_type();
  Ref module = Ref::steal(PyModule_Create(&definition));
  if (!module) throw PythonError{};
  check(PyModule_AddObjectRef, module, "Spec", create_spec_type());
  return module;
}

}  // namespace

}  // namespace torchtap::pytree

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): CPython's name
PyMODINIT_FUNC PyInit__native() {
  return torchtap::pytree::guarded(torchtap::pytree::create_module);
}
