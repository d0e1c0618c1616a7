"""Converts a node's context to and from JSON, for protocol 1 of `treespec_dumps`."""

import dataclasses
import enum
import functools
import importlib
import json
from typing import Any

from . import _native
from ._types import Context, DumpableContext

DEFAULT_TREESPEC_SERIALIZATION_PROTOCOL = 1


class EnumEncoder(json.JSONEncoder):
    """Writes an enum member as its class's qualified name and its own name."""

    def default(self, o: Any) -> Any:
        if not isinstance(o, enum.Enum):
            return super().default(o)
        cls = type(o)
        return {"__enum__": True, "fqn": f"{cls.__module__}:{cls.__qualname__}", "name": o.name}


def enum_object_hook(obj: dict[str, Any]) -> Any:
    """The `object_hook` of `json.loads` that undoes `EnumEncoder`."""
    if "__enum__" not in obj:
        return obj
    module, _, path = obj["fqn"].partition(":")
    cls: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    return cls[obj["name"]]


_encode = EnumEncoder().encode


@dataclasses.dataclass
class _Box:
    value: Any


def _to_json(value: Any) -> str:
    # torch passes its whole schema through `asdict`, so a dataclass in it is written as a dict.
    return _encode(value if type(value) is str else dataclasses.asdict(_Box(value))["value"])


def _dump_context(context: Context) -> str:
    try:
        return _encode(context)
    except TypeError as error:
        raise TypeError(
            f"Unable to serialize context {context!r} as JSON; "
            "register its node type with a `to_dumpable_context`"
        ) from error


def _load_context(text: Any) -> Context:
    try:
        return json.loads(text, object_hook=enum_object_hook)
    except TypeError as error:
        raise TypeError(
            f"Unable to deserialize context {text!r} as JSON; "
            "register its node type with a `from_dumpable_context`"
        ) from error


def dump_defaultdict_context(context: Context) -> DumpableContext:
    factory, keys = context
    return {
        "default_factory_module": factory.__module__,
        "default_factory_name": factory.__qualname__,
        "dict_context": keys,
    }


def load_defaultdict_context(dumped: DumpableContext) -> Context:
    match dumped:
        case {
            "default_factory_module": str(module),
            "default_factory_name": str(name),
            "dict_context": keys,
            **others,
        } if not others:
            return [getattr(importlib.import_module(module), name), keys]
    raise AssertionError(f"treespec_loads: {dumped!r} is not the context of a defaultdict")


_native.configure(
    dump_context=_dump_context, load_context=_load_context, to_json=_to_json, from_json=json.loads
)
