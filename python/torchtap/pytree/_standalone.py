"""The registry that is used until torch is imported.

Its tables and functions have the names of those in `torch.utils._pytree`, so that `_registry`
can use either module.
"""

import dataclasses
import warnings
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import _json
from ._keys import ConstantNode, GetAttrKey, MappingKey, SequenceKey
from ._types import (
    Context,
    FlattenFn,
    FlattenWithKeysFn,
    FromDumpableContextFn,
    KeyEntry,
    ToDumpableContextFn,
    UnflattenFn,
)

NO_SERIALIZED_TYPE_NAME_FOUND = "NO_SERIALIZED_TYPE_NAME_FOUND"
STANDARD_DICT_TYPES: frozenset[Any] = frozenset({dict, OrderedDict, defaultdict})
BUILTIN_TYPES: frozenset[Any] = STANDARD_DICT_TYPES | {tuple, list, deque, namedtuple}


class NodeDef(NamedTuple):
    """A value of `SUPPORTED_NODES`."""

    type: Any
    flatten_fn: FlattenFn
    unflatten_fn: UnflattenFn
    flatten_with_keys_fn: FlattenWithKeysFn | None


class _SerialDef(NamedTuple):
    typ: Any
    serialized_type_name: str
    to_dumpable_context: ToDumpableContextFn | None
    from_dumpable_context: FromDumpableContextFn | None


SUPPORTED_NODES: dict[Any, NodeDef] = {}
SUPPORTED_SERIALIZED_TYPES: dict[Any, _SerialDef] = {}
SERIALIZED_TYPE_TO_PYTHON_TYPE: dict[str, Any] = {}
CONSTANT_NODES: set[type] = set()


def _private_register_pytree_node(
    cls: Any,
    flatten_fn: FlattenFn,
    unflatten_fn: UnflattenFn,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: ToDumpableContextFn | None = None,
    from_dumpable_context: FromDumpableContextFn | None = None,
    flatten_with_keys_fn: FlattenWithKeysFn | None = None,
) -> None:
    if cls in SUPPORTED_NODES:
        warnings.warn(
            f"{cls} is already registered as pytree node. Overwriting that entry.", stacklevel=2
        )
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError(
            f"Both to_dumpable_context and from_dumpable_context are needed for {cls}, or neither"
        )
    name = NO_SERIALIZED_TYPE_NAME_FOUND if serialized_type_name is None else serialized_type_name
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)
    SUPPORTED_SERIALIZED_TYPES[cls] = _SerialDef(
        cls, name, to_dumpable_context, from_dumpable_context
    )
    SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = cls


def register_pytree_node(cls: Any, *functions: Any, **options: Any) -> None:
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as pytree node.")
    _private_register_pytree_node(cls, *functions, **options)


def _deregister_pytree_node(cls: Any) -> None:
    del SUPPORTED_NODES[cls]
    del SERIALIZED_TYPE_TO_PYTHON_TYPE[SUPPORTED_SERIALIZED_TYPES.pop(cls).serialized_type_name]
    CONSTANT_NODES.discard(cls)


def _define(
    cls: Any,
    name: str | None,
    flatten: FlattenFn,
    unflatten: UnflattenFn,
    keys: Callable[[Any, Context], Iterable[KeyEntry]],
    converters: tuple[Any, Any] = (None, None),
) -> None:
    """Register a node type. `keys(node, context)` gives the keys of a node's children."""

    def flatten_with_keys(node: Any) -> tuple[list[tuple[KeyEntry, Any]], Context]:
        children, context = flatten(node)
        return list(zip(keys(node, context), children, strict=True)), context

    _private_register_pytree_node(
        cls,
        flatten,
        unflatten,
        serialized_type_name=name,
        to_dumpable_context=converters[0],
        from_dumpable_context=converters[1],
        flatten_with_keys_fn=flatten_with_keys,
    )


def _fields_to_flatten(cls: type, given: list[str] | None, dropped: list[str]) -> list[str]:
    if not dataclasses.is_dataclass(cls):
        if given is None:
            raise ValueError(f"field_names must be specified for {cls}, which is not a dataclass")
        return given
    declared = [field.name for field in dataclasses.fields(cls) if field.init]
    if given is None:
        return declared
    needed = set(declared) - set(dropped)
    if needed != set(given):
        raise ValueError(
            f"field_names and drop_field_names must partition the fields of {cls}. Missing fields: "
            f"{sorted(needed - set(given))}. Unexpected fields: {sorted(set(given) - needed)}."
        )
    return given


def register_dataclass(
    cls: type,
    *,
    field_names: list[str] | None,
    drop_field_names: list[str] | None,
    serialized_type_name: str | None,
) -> None:
    names = _fields_to_flatten(cls, field_names, drop_field_names or [])

    def flatten(node: Any) -> tuple[list[Any], Context]:
        values = {name: getattr(node, name) for name in names}
        present = [name for name in names if values[name] is not None]
        absent = [name for name in names if values[name] is None]
        return [values[name] for name in present], [present, absent]

    def unflatten(values: Iterable[Any], context: Context) -> Any:
        present, absent = context
        return cls(**dict.fromkeys(absent) | _as_dict(values, present))

    _define(cls, serialized_type_name, flatten, unflatten, lambda _, c: map(GetAttrKey, c[0]))


def register_constant(cls: Any) -> None:
    if cls.__eq__ is object.__eq__:
        raise TypeError(f"register_constant: {cls} needs a non-default `__eq__`")
    if cls.__hash__ is None:
        raise TypeError(f"register_constant: {cls} needs a non-default `__hash__`")
    _define(cls, None, lambda node: ([], ConstantNode(node)), lambda _, c: c.value, lambda *_: ())
    CONSTANT_NODES.add(cls)


def _dump_namedtuple_class(cls: type) -> str:
    entry = SUPPORTED_SERIALIZED_TYPES.get(cls)
    if entry is None or entry.serialized_type_name == NO_SERIALIZED_TYPE_NAME_FOUND:
        raise NotImplementedError(
            f"Can't serialize the namedtuple class {cls}; name it with `_register_namedtuple`"
        )
    return entry.serialized_type_name


def _load_namedtuple_class(name: str) -> Any:
    if name not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
        raise NotImplementedError(
            f"Can't deserialize the namedtuple class {name}; name it with `_register_namedtuple`"
        )
    return SERIALIZED_TYPE_TO_PYTHON_TYPE[name]


def _register_namedtuple(cls: Any, *, serialized_type_name: str) -> None:
    _define(
        cls,
        serialized_type_name,
        lambda node: (list(node), type(node)),
        lambda values, context: context(*values),
        lambda node, _: map(GetAttrKey, node._fields),
        (_dump_namedtuple_class, _load_namedtuple_class),
    )


# The built-in nodes. Walks handle them natively; these functions are for programs that take them
# from `SUPPORTED_NODES`, and for specs built by hand with an unusual context.


def _as_dict(values: Iterable[Any], keys: Iterable[Any]) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _indices(node: Any, _: Context) -> Iterable[KeyEntry]:
    return map(SequenceKey, range(len(node)))


def _dict_keys(node: Any, _: Context) -> Iterable[KeyEntry]:
    return map(MappingKey, node)


def _split_sequence(node: Any) -> tuple[list[Any], Context]:
    return list(node), None


def _split_dict(node: Any) -> tuple[list[Any], Context]:
    return list(node.values()), list(node)


_define(tuple, "builtins.tuple", _split_sequence, lambda values, _: tuple(values), _indices)
_define(list, "builtins.list", _split_sequence, lambda values, _: list(values), _indices)
_define(dict, "builtins.dict", _split_dict, _as_dict, _dict_keys)
_define(
    OrderedDict,
    "collections.OrderedDict",
    _split_dict,
    lambda values, keys: OrderedDict(_as_dict(values, keys)),
    _dict_keys,
)
_define(
    defaultdict,
    "collections.defaultdict",
    lambda node: (list(node.values()), [node.default_factory, list(node)]),
    lambda values, context: defaultdict(context[0], _as_dict(values, context[1])),
    _dict_keys,
    (_json.dump_defaultdict_context, _json.load_defaultdict_context),
)
_define(deque, "collections.deque", lambda node: (list(node), node.maxlen), deque, _indices)
_register_namedtuple(namedtuple, serialized_type_name="collections.namedtuple")
