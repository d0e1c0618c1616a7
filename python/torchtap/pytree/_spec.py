"""`TreeSpec`. Its methods are Python wrappers of native functions, so Dynamo can trace them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._types import Context, PyTree

# Maps each class here to torch's class, once torch is imported. Instances of torch's count as ours.
torch_classes: dict[type, type] = {}


class _SpecType(type):
    """Lets `isinstance` accept torch's specs, as every function here does."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        return cls in subclass.__mro__ or issubclass(subclass, torch_classes.get(cls, ()))


class TreeSpec(_native.Spec, metaclass=_SpecType):
    """The structure of a pytree: the type and context of its root, and its children's specs."""

    __slots__ = ()
    __module__ = __package__  # the module name that pickles record

    def __new__(cls, type: Any, context: Context, children_specs: Iterable[TreeSpec]) -> TreeSpec:
        return _native.construct(cls, type, context, children_specs)

    @staticmethod
    def from_torch(treespec: Any) -> TreeSpec:
        """Convert a spec of `torch.utils._pytree` or `torch.utils._cxx_pytree`."""
        return _native.from_torch(treespec)

    def to_torch(self) -> Any:
        """Convert to a spec of `torch.utils._pytree`, importing torch if necessary."""
        return _native.to_torch(self)

    def is_leaf(self) -> bool:
        """Return whether this is the spec of a single leaf."""
        return self.type is None

    def children(self) -> list[TreeSpec]:
        """Return the specs of the root's children."""
        return list(_native.children(self))

    def child(self, index: int) -> TreeSpec:
        """Return the spec of one child."""
        return _native.children(self)[index]

    @property
    def children_specs(self) -> list[TreeSpec]:
        """The same as `children()`, under its name in torch 2.9."""
        return self.children()

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        """Build the tree of this structure that has these leaves."""
        return _native.tree_unflatten(leaves, self)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """Return the subtree of `tree` at each leaf of this spec."""
        return _native.flatten_up_to(self, tree)

    def __eq__(self, other: object) -> bool:
        return _native.equal(self, other) if isinstance(other, TreeSpec) else NotImplemented

    def __hash__(self) -> int:
        return _native.hash(self)

    def __repr__(self, indent: int = 0) -> str:
        return _native.repr(self, indent)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), () if self.is_leaf() else (self.type, self.context, self.children())


class LeafSpec(TreeSpec):
    """The spec of a leaf. It has a single instance."""

    __slots__ = ()
    __module__ = __package__

    def __new__(cls) -> LeafSpec:
        return _native.construct(cls, None, None, ())


_LEAF_SPEC = LeafSpec()
_native.configure(spec_class=TreeSpec, leaf_spec=_LEAF_SPEC)


def treespec_leaf() -> LeafSpec:
    """Return the spec of a leaf."""
    return _LEAF_SPEC


def _parent(cls: type, context: Context, children: list[TreeSpec]) -> TreeSpec:
    for child in children:
        if not isinstance(child, TreeSpec):
            raise ValueError(f"treespec_{cls.__name__}: expected TreeSpec values, got {child!r}")
    return _native.construct(TreeSpec, cls, context, children)


def treespec_tuple(iterable: Iterable[TreeSpec] = (), /) -> TreeSpec:
    """Return the spec of a tuple whose items have these specs."""
    return _parent(tuple, None, list(iterable))


def treespec_dict(
    mapping: Mapping[Any, TreeSpec] | Iterable[tuple[Any, TreeSpec]] = (), /, **kwargs: TreeSpec
) -> TreeSpec:
    """Return the spec of a dict whose values have these specs."""
    children = dict(mapping, **kwargs)
    return _parent(dict, list(children), list(children.values()))
