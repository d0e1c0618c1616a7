#include "pytree/serialize.h"

#include <string>

namespace torchtap::pytree {

namespace {

// The registry's placeholder for a type that has no `serialized_type_name`.
constexpr const char* kUnnamed = "NO_SERIALIZED_TYPE_NAME_FOUND";

void check_protocol(PyObject* protocol) {
  check(PyObject_Hash, protocol);  // torch looks it up in a dict, so a list is a TypeError
  if (differ(protocol, own(PyLong_FromLong, 1))) {
    fail(PyExc_ValueError, "Unknown protocol %S. The only one is 1.", protocol);
  }
}

void append_json(std::string& text, PyObject* value) {
  const Ref json = call(state.to_json, value);
  const char* bytes = PyUnicode_AsUTF8(json);
  if (bytes == nullptr) throw PythonError{};
  text += bytes;
}

// Appends the node's NAME and CONTEXT to `fields`.
void describe_node(const Node& node, Refs& fields) {
  const Ref entry = find(state.serialized_types, node.type());
  if (!entry) {
    fail(PyExc_NotImplementedError, "treespec_dumps: %S is not registered as a pytree node",
         node.type());
  }
  Ref name = attribute(entry, state.names->serialized_type_name);
  if (PyUnicode_Check(name.get()) && PyUnicode_CompareWithASCIIString(name, kUnnamed) == 0) {
    fail(PyExc_NotImplementedError,
         "No registered serialization name for %S; register it with a `serialized_type_name`",
         node.type());
  }
  const Ref convert = attribute(entry, state.names->to_dumpable_context);
  fields.push(std::move(name));
  fields.push(
      call(convert.get() == Py_None ? state.dump_context : convert.get(), node.public_context()));
}

ForeignNode describe_json(PyObject* node) {
  const auto field = [&](PyObject* name) { return own(PyObject_GetItem, node, name); };
  const Ref name = field(state.names->type);
  if (name.get() == Py_None && field(state.names->context).get() == Py_None &&
      check(PyObject_Size, field(state.names->children_spec)) == 0) {
    return {none(), {}, {}};
  }
  Ref type = find(state.types_by_name, name);
  if (!type) {
    fail(PyExc_NotImplementedError,
         "treespec_loads: %S is not registered; import or register the type with that name", name);
  }
  const Ref convert = attribute(own(PyObject_GetItem, state.serialized_types, type),
                                state.names->from_dumpable_context);
  Ref context = call(convert.get() == Py_None ? state.load_context : convert.get(),
                     field(state.names->context));
  return {std::move(type), std::move(context), field(state.names->children_spec)};
}

}  // namespace

Ref dump_spec(SpecView spec, PyObject* protocol) {
  std::string text = "[";
  if (protocol == nullptr) {
    text += '1';
  } else {
    check_protocol(protocol);
    append_json(text, protocol);
  }
  // Like torch, describe all nodes before writing any, so that a spec with two problems raises the
  // same error as in torch.
  Refs fields;
  for (const Node& node : spec) {
    if (!node.is_leaf()) describe_node(node, fields);
  }
  const Ref* field = fields.begin();
  const auto separate = [&] {
    if (text.back() != '[') text += ", ";
  };
  traverse(
      spec,
      [&] {
        separate();
        text += R"({"type": null, "context": null, "children_spec": []})";
      },
      [&](const Node& /*node*/) {
        separate();
        text += R"({"type": )";
        append_json(text, *field++);
        text += R"(, "context": )";
        append_json(text, *field++);
        text += R"(, "children_spec": [)";
      },
      [&](const Node& /*node*/) { text += "]}"; });
  text += ']';
  return own(PyUnicode_FromStringAndSize, text.data(), std::ssize(text));
}

Nodes load_spec(PyObject* text) {
  const auto [protocol, root] = unpack_pair(call(state.from_json, text));
  check_protocol(protocol);
  return convert_spec(root, describe_json);
}

}  // namespace torchtap::pytree
