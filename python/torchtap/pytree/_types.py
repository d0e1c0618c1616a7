"""The type aliases that torch's pytree exports."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias


class KeyEntry(Protocol):
    """One step of a key path. It is hashable, and its `str` is what `keystr` prints."""

    def get(self, parent: Any, /) -> Any: ...


PyTree: TypeAlias = Any
Context: TypeAlias = Any
DumpableContext: TypeAlias = Any
KeyPath: TypeAlias = tuple[KeyEntry, ...]
FlattenFn: TypeAlias = Callable[[PyTree], tuple[list[Any], Context]]
UnflattenFn: TypeAlias = Callable[[Iterable[Any], Context], PyTree]
FlattenWithKeysFn: TypeAlias = Callable[[PyTree], tuple[list[tuple[KeyEntry, Any]], Context]]
ToDumpableContextFn: TypeAlias = Callable[[Context], DumpableContext]
FromDumpableContextFn: TypeAlias = Callable[[DumpableContext], Context]
