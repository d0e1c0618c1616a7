#include "pytree/spec.h"

#include <algorithm>
#include <string>

namespace torchtap::pytree {

void SpecBuilder::append(SpecView spec) {
  traverse(
      spec, [&] { leaf(); },
      [&](const Node& node) {
        check_depth(open_.size());
        enter() = node;
      },
      [&](const Node& node) { leave(node.arity); });
}

Nodes convert_spec(PyObject* root, ForeignNode (*describe)(PyObject*)) {
  SpecBuilder builder;
  Stack<Walk::Frame, 8> frames;
  const auto add = [&](PyObject* item) {
    const ForeignNode foreign = describe(item);
    if (foreign.type.get() == Py_None) {
      builder.leaf();
      return;
    }
    check_depth(frames.size());
    frames.push(own(PySequence_Tuple, foreign.children));
    Node node = make_node(foreign.type, foreign.context, items_of(frames.back().children).size());
    builder.enter() = std::move(node);
  };
  add(root);
  while (!frames.empty()) {
    Walk::Frame& frame = frames.back();
    const auto children = items_of(frame.children);
    if (frame.visited < children.size()) {
      add(children[frame.visited++]);
    } else {
      builder.leave(children.size());
      frames.drop(1);
    }
  }
  return std::move(builder.nodes());
}

Ref spec_repr(SpecView spec, Py_ssize_t indent) {
  Refs parts;
  std::string pending;  // punctuation that is not in `parts` yet
  bool first_child = true;
  const auto separate = [&] {
    if (!first_child) pending.append(",\n").append(std::max<Py_ssize_t>(indent, 0), ' ');
  };
  traverse(
      spec,
      [&] {
        separate();
        pending += '*';
        first_child = false;
      },
      [&](const Node& node) {
        separate();
        const Ref name = attribute(node.type(), state.names->dunder_name);
        const Ref context = own(PyObject_Format, node.public_context(), nullptr);
        parts.push(
            own(PyUnicode_FromFormat, "%sTreeSpec(%S, %U, [", pending.c_str(), name, context));
        pending.clear();
        indent += 2;
        first_child = true;
      },
      [&](const Node& /*node*/) {
        pending += "])";
        indent -= 2;
        first_child = false;
      });
  parts.push(own(PyUnicode_FromString, pending.c_str()));
  return own(PyUnicode_Join, own(PyUnicode_FromString, ""), move_to_tuple(parts));
}

}  // namespace torchtap::pytree
