"""What `torch.compile` traces instead of each native function.

Dynamo can trace torch's own pytree, which has the same registry and results, so each substitute
calls torch's function. A spec made in compiled code is therefore torch's. When one of our specs
enters compiled code, it is read through its `_torch_spec`.
"""

from collections.abc import Callable
from typing import Any

from torch._dynamo.decorators import substitute_in_graph

from . import _native
from ._torch import children_of, make_spec, pytree

_SAME_AS_TORCH = (
    "is_namedtuple_class",
    "is_structseq_class",
    "tree_all",
    "tree_all_only",
    "tree_any",
    "tree_any_only",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_is_leaf",
    "tree_iter",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_",
    "tree_map_only",
    "tree_map_only_",
    "tree_map_with_path",
    "tree_structure",
)

for _name in _SAME_AS_TORCH:
    substitute_in_graph(getattr(_native, _name))(getattr(pytree, _name))


def _substitute(function: Callable[..., Any]) -> Callable[..., Any]:
    substitute_in_graph(getattr(_native, function.__name__))(function)
    return function


def _traceable(spec: Any) -> Any:
    return spec._torch_spec if isinstance(spec, _native.Spec) else spec


@_substitute
def tree_unflatten(leaves: Any, treespec: Any) -> Any:
    return pytree.tree_unflatten(_traceable(leaves), _traceable(treespec))


@_substitute
def flatten_up_to(spec: Any, tree: Any) -> Any:
    return _traceable(spec).flatten_up_to(tree)


@_substitute
def broadcast_prefix(prefix_tree: Any, full_tree: Any, is_leaf: Any = None) -> list[Any]:
    values, spec = pytree.tree_flatten(prefix_tree, is_leaf)
    result = []
    for index, subtree in enumerate(spec.flatten_up_to(full_tree)):
        result += [values[index]] * len(pytree.tree_leaves(subtree, is_leaf))
    return result


@_substitute
def _broadcast_to_and_flatten(tree: Any, treespec: Any, is_leaf: Any = None) -> Any:
    return pytree._broadcast_to_and_flatten(tree, _traceable(treespec), is_leaf)


@_substitute
def construct(cls: type, type: Any, context: Any, children: Any) -> Any:
    return make_spec(type, context, [_traceable(child) for child in children])


@_substitute
def children(spec: Any) -> Any:
    return children_of(_traceable(spec))


@_substitute
def equal(spec: Any, other: Any) -> Any:
    return _traceable(spec) == _traceable(other)


@_substitute
def repr(spec: Any, indent: int) -> Any:
    # Tracing torch's method instead would garble the name of a namedtuple node in torch 2.10.
    return spec._text.replace("\n", "\n" + " " * indent)


@_substitute
def to_torch(spec: Any) -> Any:
    return _traceable(spec)


@_substitute
def from_torch(spec: Any) -> Any:
    return spec
