"""The entries of key paths, and the context of a constant.

torch checks these with `isinstance`, so once torch is imported the package exports torch's classes
instead. A program may already have imported the classes here, so from then on calling one of them
constructs torch's class of the same name.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from ._types import KeyPath

K = TypeVar("K")
T = TypeVar("T")

# Maps each class here to torch's class, once torch is imported.
torch_classes: dict[type, type] = {}


class _StandInType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls in torch_classes:
            return torch_classes[cls](*args, **kwargs)
        return super().__call__(*args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or isinstance(
            instance, torch_classes.get(cls, ())
        )


class _StandIn(metaclass=_StandInType):
    """A frozen dataclass of one field, which equals torch's class of the same name."""

    __match_args__: tuple[str]

    def __eq__(self, other: object) -> bool:
        if type(other) not in (type(self), torch_classes.get(type(self))):
            return NotImplemented
        (field,) = self.__match_args__
        return (getattr(self, field),) == (getattr(other, field),)

    def __hash__(self) -> int:
        return hash((getattr(self, self.__match_args__[0]),))


@dataclasses.dataclass(frozen=True, eq=False)
class SequenceKey(_StandIn, Generic[T]):
    """An index into a tuple, list or deque."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Sequence[T]) -> T:
        return sequence[self.idx]


@dataclasses.dataclass(frozen=True, eq=False)
class MappingKey(_StandIn, Generic[K, T]):
    """A key of a dict."""

    key: K

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Mapping[K, T]) -> T:
        return mapping[self.key]


@dataclasses.dataclass(frozen=True, eq=False)
class GetAttrKey(_StandIn):
    """A field of a namedtuple or dataclass."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


@dataclasses.dataclass(frozen=True, eq=False)
class ConstantNode(_StandIn, Generic[T]):
    """The context of an object whose class was given to `register_constant`."""

    value: T


STAND_INS: tuple[type, ...] = (SequenceKey, MappingKey, GetAttrKey, ConstantNode)


def keystr(kp: KeyPath) -> str:
    """Return a key path as it would be written in Python: `['layers'][0].weight`."""
    return "".join([str(entry) for entry in kp])


def key_get(obj: Any, kp: KeyPath) -> Any:
    """Return the value at the key path in `obj`."""
    for entry in kp:
        obj = entry.get(obj)
    return obj
