#include "pytree/spec_object.h"

namespace torchtap::pytree {

namespace {

struct Contents {
  Nodes nodes;
  // Caches, filled on first use and never replaced.
  Ref children{};
  Ref torch_spec{};
};

// The type needs no tp_clear. Like a tuple it is immutable, so any reference cycle through it also
// has a mutable object, which the garbage collector clears.
struct SpecObject {
  PyObject base;
  Contents contents;
};

PyTypeObject* spec_type = nullptr;

Contents& contents_of(PyObject* spec) { return reinterpret_cast<SpecObject*>(spec)->contents; }

const Node& root_of(PyObject* spec) { return contents_of(spec).nodes[0]; }

Ref allocate(PyObject* cls, Nodes&& nodes) {
  Ref spec = own(PyType_GenericAlloc, as_type(cls), 0);
  new (&contents_of(spec)) Contents{std::move(nodes)};
  return spec;
}

// Making the value runs Python code, during which another thread may fill the cache first.
template <class Make>
Ref cached(Ref& cache, Make make) {
  if (!cache) {
    Ref value = make();
    if (!cache) cache = std::move(value);
  }
  return cache;
}

ForeignNode describe_torch_spec(PyObject* spec) {
  const Ref parts = call(state.split_torch_spec, spec);
  const auto part = [&](Py_ssize_t index) { return own(PySequence_GetItem, parts, index); };
  return {part(0), part(1), part(2)};
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  std::destroy_at(&contents_of(self));
  type->tp_free(self);
  Py_DECREF(type);
}

int visit_references(PyObject* self, visitproc visit, void* arg) {
  const Contents& contents = contents_of(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(contents.children.get());
  Py_VISIT(contents.torch_spec.get());
  for (const Node& node : contents.nodes) {
    Py_VISIT(node.custom_type.get());
    Py_VISIT(node.context.get());
  }
  return 0;
}

PyObject* get_type(PyObject* self, void* /*closure*/) { return Py_NewRef(root_of(self).type()); }

PyObject* get_context(PyObject* self, void* /*closure*/) {
  return guarded([&] { return root_of(self).public_context(); });
}

template <uint32_t Node::* kCount>
PyObject* get_count(PyObject* self, void* /*closure*/) {
  return PyLong_FromUnsignedLong(root_of(self).*kCount);
}

PyObject* get_torch_spec(PyObject* self, void* /*closure*/) {
  return guarded([&] {
    return cached(contents_of(self).torch_spec, [&] { return to_torch_spec(view_of(self)); });
  });
}

PyObject* get_text(PyObject* self, void* /*closure*/) {
  return guarded([&] { return spec_repr(view_of(self)); });
}

PyGetSetDef attributes[] = {
    {"type", get_type, nullptr, "The root's type, or None for a leaf.", nullptr},
    {"context", get_context, nullptr, "The data needed to rebuild the root.", nullptr},
    {"num_nodes", get_count<&Node::num_nodes>, nullptr, "Nodes, leaves included.", nullptr},
    {"num_leaves", get_count<&Node::num_leaves>, nullptr, "Leaves in the whole tree.", nullptr},
    {"num_children", get_count<&Node::arity>, nullptr, "Children of the root.", nullptr},
    {"_torch_spec", get_torch_spec, nullptr, "What Dynamo traces and guards on.", nullptr},
    {"_text", get_text, nullptr, "The repr, which Dynamo takes as a constant.", nullptr},
    {},
};

}  // namespace

Ref create_spec_type() {
  PyType_Slot slots[] = {
      {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
      {Py_tp_traverse, reinterpret_cast<void*>(visit_references)},
      {Py_tp_getset, attributes},
      {},
  };
  constexpr unsigned kFlags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC |
                              Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE;
  PyType_Spec definition = {"torchtap.pytree._native.Spec", sizeof(SpecObject), 0, kFlags, slots};
  spec_type = as_type(own(PyType_FromSpec, &definition).release());
  return Ref::borrow(as_object(spec_type));
}

SpecView view_of(PyObject* spec) { return contents_of(spec).nodes; }

Ref wrap_spec(Nodes&& nodes) {
  if (nodes[0].is_leaf()) return Ref::borrow(state.leaf_spec);
  return allocate(state.spec_class, std::move(nodes));
}

Ref try_spec(PyObject* object) {
  const bool is_ours = type_of(object) == state.spec_class || PyObject_TypeCheck(object, spec_type);
  if (is_ours) return Ref::borrow(object);
  if (state.as_torch_spec == nullptr) return {};
  const Ref spec = call(state.as_torch_spec, object);
  return spec.get() == Py_None ? Ref() : wrap_spec(convert_spec(spec, describe_torch_spec));
}

Ref require_spec(const char* function, PyObject* object, PyObject* error) {
  if (Ref spec = try_spec(object)) return spec;
  fail(error, "%s: Expected `treespec` to be an instance of TreeSpec, but its type is %R", function,
       type_of(object));
}

Ref construct_spec(PyObject* cls, PyObject* type, PyObject* context, PyObject* children) {
  if (!PyType_Check(cls) || PyType_IsSubtype(as_type(cls), spec_type) == 0) {
    fail(PyExc_TypeError, "TreeSpec: %R is not a subclass of TreeSpec", cls);
  }
  const Ref held = own(PySequence_Tuple, children);
  const auto items = items_of(held);
  SpecBuilder builder;
  if (type == Py_None) {
    if (context != Py_None || !items.empty()) {
      fail(PyExc_AssertionError, "TreeSpec: a leaf has no context or children, but got %R and %R",
           context, children);
    }
    if (state.leaf_spec != nullptr) return Ref::borrow(state.leaf_spec);
    builder.leaf();
  } else {
    Node root = make_node(type, context, items.size());
    builder.enter() = std::move(root);
    for (PyObject* child : items) {
      // torch raises AttributeError here, because it reads `num_nodes` from the child.
      builder.append(view_of(require_spec("TreeSpec", child, PyExc_AttributeError)));
    }
    builder.leave(items.size());
  }
  return allocate(cls, std::move(builder.nodes()));
}

Ref child_specs(PyObject* spec) {
  return cached(contents_of(spec).children, [&] {
    Refs children;
    for (SpecView rest = view_of(spec).subspan(1); !rest.empty();) {
      Nodes nodes;
      nodes.reserve(rest[0].num_nodes);
      for (const Node& node : rest.first(rest[0].num_nodes)) nodes.push(node);
      rest = rest.subspan(nodes.size());
      children.push(wrap_spec(std::move(nodes)));
    }
    return move_to_tuple(children);
  });
}

Ref to_torch_spec(SpecView spec) {
  // Importing torch's pytree runs the hook that sets `join_torch_spec`.
  if (state.join_torch_spec == nullptr) own(PyImport_ImportModule, "torch.utils._pytree");
  if (state.join_torch_spec == nullptr) {
    fail(PyExc_ImportError,
         "to_torch: the import of torch was not detected; import torch before torchtap");
  }
  const auto join = [](const Node& node, std::span<Ref> children) {
    return call(state.join_torch_spec, node.type(), node.public_context(), move_to_list(children));
  };
  const Ref leaf = join(Node{}, {});
  return fold<Ref>(spec, [&]() -> const Ref& { return leaf; }, join);
}

}  // namespace torchtap::pytree
