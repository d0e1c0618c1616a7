"""Registration of node types: in torch's registry once torch is imported, and until then in ours.

Registrations made before torch is imported are logged, and replayed in its registry on import.
"""

import threading
import warnings
from typing import Any

from . import _keys, _native, _standalone
from ._helpers import warn_deprecated
from ._types import (
    FlattenFn,
    FlattenWithKeysFn,
    FromDumpableContextFn,
    ToDumpableContextFn,
    UnflattenFn,
)

_TABLES = (
    "SUPPORTED_NODES",
    "SUPPORTED_SERIALIZED_TYPES",
    "SERIALIZED_TYPE_TO_PYTHON_TYPE",
    "CONSTANT_NODES",
)

_lock = threading.RLock()
_backend: Any = _standalone
_log: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []


def _use(backend: Any, builtin_nodes: dict[Any, Any]) -> None:
    global _backend
    _backend = backend
    _native.configure(
        nodes=backend.SUPPORTED_NODES,
        builtin_nodes=builtin_nodes,
        serialized_types=backend.SUPPORTED_SERIALIZED_TYPES,
        types_by_name=backend.SERIALIZED_TYPE_TO_PYTHON_TYPE,
        sequence_key=backend.SequenceKey,
        mapping_key=backend.MappingKey,
        attribute_key=backend.GetAttrKey,
    )


_use(_standalone, dict(_standalone.SUPPORTED_NODES))
_native.configure(constant_node=_keys.ConstantNode)  # `isinstance` with it accepts torch's too


def _replay(backend: Any, function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the original call has already warned
            getattr(backend, function)(*args, **kwargs)
    except Exception as error:
        warnings.warn(f"torch refused {function} for {args[0]}: {error}", RuntimeWarning, 2)


def switch_to_torch(torch_pytree: Any, builtin_nodes: dict[Any, Any]) -> dict[str, Any]:
    """Switch to torch's registry. Return the package's exports that become torch's objects."""
    with _lock:
        while _log:
            _replay(torch_pytree, *_log.pop(0))
        _keys.torch_classes.update({c: getattr(torch_pytree, c.__name__) for c in _keys.STAND_INS})
        _use(torch_pytree, builtin_nodes)
    names = [*_TABLES, "NodeDef", *(cls.__name__ for cls in _keys.STAND_INS)]
    return {name: getattr(torch_pytree, name) for name in names}


def _apply(function: str, *args: Any, **kwargs: Any) -> None:
    with _lock:
        if _backend is _standalone:
            getattr(_standalone, function)(*args, **kwargs)
            _log.append((function, args, kwargs))
            return
    # The lock is released to avoid a deadlock: torch's function may wait for an import in another
    # thread, and that import may register a type too.
    getattr(_backend, function)(*args, **kwargs)


def register_pytree_node(
    cls: type[Any],
    flatten_fn: FlattenFn,
    unflatten_fn: UnflattenFn,
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: ToDumpableContextFn | None = None,
    from_dumpable_context: FromDumpableContextFn | None = None,
    flatten_with_keys_fn: FlattenWithKeysFn | None = None,
) -> None:
    """Make the instances of exactly `cls` nodes. Raises ValueError if it is registered.

    `flatten_fn(node)` returns `(children, context)`, and `unflatten_fn(children, context)` the
    node. The `_with_path` functions need `flatten_with_keys_fn(node)`, which returns
    `([(key, child), ...], context)`. `treespec_dumps` needs `serialized_type_name`, and both
    converters if the context is not JSON.
    """
    _apply(
        "register_pytree_node",
        cls,
        flatten_fn,
        unflatten_fn,
        serialized_type_name=serialized_type_name,
        to_dumpable_context=to_dumpable_context,
        from_dumpable_context=from_dumpable_context,
        flatten_with_keys_fn=flatten_with_keys_fn,
    )


def _private_register_pytree_node(
    cls: type[Any], flatten_fn: FlattenFn, unflatten_fn: UnflattenFn, **options: Any
) -> None:
    """Like `register_pytree_node`, but replace an earlier registration with a warning."""
    _apply("_private_register_pytree_node", cls, flatten_fn, unflatten_fn, **options)


def _register_pytree_node(
    cls: type[Any],
    flatten_fn: FlattenFn,
    unflatten_fn: UnflattenFn,
    to_str_fn: object = None,
    maybe_from_str_fn: object = None,
    **options: Any,
) -> None:
    """The deprecated form of `register_pytree_node`. The two string functions are ignored."""
    warn_deprecated(
        "`torch.utils._pytree._register_pytree_node`", "`torch.utils._pytree.register_pytree_node`"
    )
    if to_str_fn is not None or maybe_from_str_fn is not None:
        warn_deprecated(
            "`to_str_fn` and `maybe_from_str_fn`",
            "`to_dumpable_context` and `from_dumpable_context`",
        )
    _private_register_pytree_node(cls, flatten_fn, unflatten_fn, **options)


def register_dataclass(
    cls: type[Any],
    *,
    field_names: list[str] | None = None,
    drop_field_names: list[str] | None = None,
    serialized_type_name: str | None = None,
) -> None:
    """Make `cls` a node whose children are its fields, other than those that are None.

    `field_names` defaults to the arguments of a dataclass's `__init__`. If it is given for a
    dataclass, `drop_field_names` must list the rest of them.
    """
    _apply(
        "register_dataclass",
        cls,
        field_names=field_names,
        drop_field_names=drop_field_names,
        serialized_type_name=serialized_type_name,
    )


def register_constant(cls: type[Any]) -> None:
    """Make `cls` a node without leaves: an instance, compared by value, is part of the spec."""
    _apply("register_constant", cls)


def is_constant_class(cls: type[Any]) -> bool:
    """Return whether `cls` was given to `register_constant`."""
    return isinstance(cls, type) and cls in _backend.CONSTANT_NODES


def _register_namedtuple(cls: type[Any], *, serialized_type_name: str) -> None:
    """Give a namedtuple class the name that `treespec_dumps` writes for it."""
    _apply("_register_namedtuple", cls, serialized_type_name=serialized_type_name)


def _deregister_pytree_node(cls: type[Any]) -> None:
    """Make the instances of `cls` leaves again."""
    _apply("_deregister_pytree_node", cls)
