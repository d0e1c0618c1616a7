"""Short helpers built on the native functions."""

import functools
import types
import warnings
from collections.abc import Callable
from typing import Any

from . import _native
from ._spec import TreeSpec
from ._types import PyTree

_Unary = Callable[[Any], Any]


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[Any]:
    """Return the leaves of all the arguments, positional ones first."""
    return _native.tree_leaves((args, kwargs))


def map_only(type_or_types_or_pred: Any, /) -> Callable[[_Unary], _Unary]:
    """Return a decorator that applies a function only to values that the filter accepts."""
    by_type = isinstance(type_or_types_or_pred, (type, tuple, types.UnionType))
    if not by_type and not callable(type_or_types_or_pred):
        raise TypeError(
            "the filter must be a type, a tuple of types, or a callable, "
            f"not {type_or_types_or_pred!r}"
        )

    def decorate(func: _Unary) -> _Unary:
        @functools.wraps(func)
        def filtered(x: Any) -> Any:
            chosen = isinstance(x, type_or_types_or_pred) if by_type else type_or_types_or_pred(x)
            return func(x) if chosen else x

        return filtered

    return decorate


def is_namedtuple(obj: object) -> bool:
    """Return whether `obj` is a namedtuple or the class of one."""
    return _native.is_namedtuple_class(obj if isinstance(obj, type) else type(obj))


def is_namedtuple_instance(obj: object) -> bool:
    """Return whether `obj` is a namedtuple."""
    return _native.is_namedtuple_class(type(obj))


def is_structseq(obj: object) -> bool:
    """Return whether `obj` is a struct sequence or the class of one."""
    return _native.is_structseq_class(obj if isinstance(obj, type) else type(obj))


def is_structseq_instance(obj: object) -> bool:
    """Return whether `obj` is a struct sequence, such as the result of `torch.max(x, 0)`."""
    return _native.is_structseq_class(type(obj))


class _Star(str):
    def __repr__(self) -> str:
        return str(self)


def treespec_pprint(treespec: TreeSpec) -> str:
    """Return the `repr` of the tree, with `*` for each leaf."""
    return repr(_native.tree_unflatten([_Star("*")] * treespec.num_leaves, treespec))


def warn_deprecated(old: str, new: str) -> None:
    """Warn the caller's caller in torch's words, which existing warning filters match."""
    warnings.warn(f"{old} is deprecated. Please use {new} instead.", FutureWarning, 3)


def pytree_to_str(treespec: TreeSpec) -> str:
    """The deprecated name of `treespec_dumps`."""
    warn_deprecated("`pytree_to_str`", "`treespec_dumps`")
    return _native.treespec_dumps(treespec)


def str_to_pytree(json: str) -> TreeSpec:
    """The deprecated name of `treespec_loads`."""
    warn_deprecated("`str_to_pytree`", "`treespec_loads`")
    return _native.treespec_loads(json)
