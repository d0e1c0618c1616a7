import enum
from collections.abc import Callable
from typing import Any

FORMAT_VERSION: int

class Level(enum.Enum):
    call = 0
    op = 1
    all = 2

class Style(enum.Enum):
    plain = 0
    columns = 1
    colour = 2
    json = 3
    captured = 4

class Phase(enum.Enum):
    forward = 0
    backward = 1
    optimizer = 2

class GroupBy(enum.Enum):
    api = 0
    module = 1
    line = 2
    phase = 3

class Lines:
    def __init__(
        self, path: bytes, level: Level, style: Style, options: dict[str, Any], /
    ) -> None: ...
    def read(self) -> str | None: ...
    def warnings(self) -> list[str]: ...

class TotalsPass:
    def waste(self) -> list[dict[str, Any]]: ...
    def warnings(self) -> list[str]: ...

class Stats(TotalsPass):
    def __init__(self, path: bytes, level: Level, compiling: bool, /) -> None: ...
    def read(self) -> bool: ...
    def rows(self) -> list[dict[str, Any]]: ...

class OriginStats(TotalsPass):
    def __init__(self, path: bytes, level: Level, by: GroupBy, compiling: bool, /) -> None: ...
    def read(self) -> bool: ...
    def rows(self) -> list[dict[str, Any]]: ...

class Log:
    def __init__(self, file: object, level: Level) -> None: ...
    def consumer(self) -> int: ...
    def finish(self) -> str | None: ...

_Progress = Callable[[float], None] | None

def why(path: bytes, tensor: int, before: int, depth: int, progress: _Progress) -> str: ...
def nan(path: bytes, all: bool, progress: _Progress) -> str: ...
def diff(
    a: bytes,
    b: bytes,
    rank_a: int | None,
    rank_b: int | None,
    rtol: float | None,
    atol: float | None,
    aligned: bool,
    progress: _Progress,
) -> str: ...
def page_data(
    path: bytes, most_calls: int, most_bytes: int, pinned: set[int], progress: _Progress
) -> str: ...
def check_trace(path: bytes, /) -> dict[str, bool]: ...
def create_trace(path: bytes, force: bool, force_option: str, /) -> None: ...
def format_duration(duration_ns: int, /) -> str: ...
def printable(text: str, /) -> str: ...
def short_dtype(name: str, /) -> str: ...
