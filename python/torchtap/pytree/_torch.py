"""The code that depends on the internals of torch's pytree, and on its version.

Imported as soon as `torch.utils._pytree` has run, which may be in the middle of `import torch`.
"""

import sys
from typing import Any

from . import _native, _spec
from ._types import Context

pytree: Any = sys.modules["torch.utils._pytree"]

# torch 2.10 renamed a spec's fields, and rewrote `_broadcast_to_and_flatten` on `flatten_up_to`.
_BEFORE_2_10 = not hasattr(pytree.TreeSpec, "children")


def builtin_nodes() -> dict[Any, Any]:
    """Return the registry's entries for the built-in containers, except any that were replaced."""
    entries = {}
    for cls in pytree.BUILTIN_TYPES:
        roles = ("flatten", "unflatten", "flatten_with_keys")
        functions = [getattr(pytree, f"_{cls.__name__.lower()}_{role}", None) for role in roles]
        if pytree.SUPPORTED_NODES.get(cls) == (cls, *functions):
            entries[cls] = pytree.SUPPORTED_NODES[cls]
    return entries


def children_of(spec: Any) -> Any:
    return spec.children_specs if _BEFORE_2_10 else spec.children()


def make_spec(type: Any, context: Context, children: list[Any]) -> Any:
    return pytree._LEAF_SPEC if type is None else pytree.TreeSpec(type, context, children)


def _as_python_spec(candidate: object) -> Any:
    if isinstance(candidate, pytree.TreeSpec):
        return candidate
    cxx: Any = sys.modules.get("torch.utils._cxx_pytree")
    if isinstance(candidate, getattr(cxx, "TreeSpec", ())):
        spec: Any = candidate
        return pytree.tree_structure(spec.unflatten([0] * spec.num_leaves))
    return None


_spec.torch_classes.update({_spec.TreeSpec: pytree.TreeSpec, _spec.LeafSpec: pytree.LeafSpec})
_native.configure(
    as_torch_spec=_as_python_spec,
    split_torch_spec=lambda spec: (spec.type, spec.context, children_of(spec)),
    join_torch_spec=make_spec,
    exact_broadcast=_BEFORE_2_10,
)
