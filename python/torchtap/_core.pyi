import enum
from collections.abc import Callable
from typing import Any

FORMAT_VERSION: int
HEARTBEAT_SECONDS: int

class Late(enum.Enum):
    joins = 0
    joins_unless_forced = 1
    refused = 2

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
    events = 5

class Phase(enum.Enum):
    forward = 0
    backward = 1
    optimizer = 2

class GroupBy(enum.Enum):
    op = 0
    api = 1
    module = 2
    line = 3
    phase = 4
    module_class = 5
    step = 6

class Lines:
    def __init__(
        self, path: bytes, level: Level, style: Style, options: dict[str, Any], /
    ) -> None: ...
    def read(self) -> str | None: ...
    def warnings(self) -> list[str]: ...

class Log:
    def __init__(self, file: object, level: Level) -> None: ...
    def consumer(self) -> int: ...
    def finish(self) -> str | None: ...

_Progress = Callable[[float], None] | None
# Its type, rows, validity, offsets, data and children.
_Column = tuple[int, int, bytes, bytes, bytes, list[_Column]]
_OnBatch = Callable[[dict[str, _Column]], object] | None

class Export:
    def __init__(self, paths: list[bytes], level: Level, options: dict[str, Any], /) -> None: ...
    def perfetto(self, write: Callable[[bytes], object], progress: _Progress) -> int: ...
    def dot(self, write: Callable[[bytes], object], progress: _Progress) -> int: ...
    def tables(
        self, calls: _OnBatch, tensors: _OnBatch, lifetimes: _OnBatch, progress: _Progress
    ) -> int: ...
    def has_memory(self) -> bool: ...
    def first_process(self) -> str: ...
    def warnings(self) -> list[str]: ...

def stats(
    path: bytes,
    level: Level,
    by: GroupBy,
    compiling: bool,
    setup: bool,
    tree: bool,
    filters: dict[str, Any] | None,
    progress: _Progress,
) -> str: ...
def norms(path: bytes, filters: dict[str, Any], max_steps: int, progress: _Progress) -> str: ...
def why(path: bytes, tensor: int, before: int, depth: int, progress: _Progress) -> str: ...
def why_named(
    path: bytes,
    name: bytes,
    before: int,
    depth: int,
    rank: int | None,
    pid: int | None,
    model: bytes | None,
    progress: _Progress,
) -> str: ...

class NanWatch:
    def __init__(self, path: bytes) -> None: ...
    def must_stop(self) -> bool: ...

def rule_names() -> list[str]: ...
def check(path: bytes, only: list[bytes], ignore: list[bytes], progress: _Progress) -> str: ...
def memory(
    path: bytes,
    by: str,
    device: bytes,
    rank: int | None,
    at: int | None,
    samples: int,
    progress: _Progress,
) -> str: ...
def format_bytes(count: int, /) -> str: ...
def nan(path: bytes, all: bool, progress: _Progress) -> str: ...
def diff(
    a: bytes,
    b: bytes,
    rank_a: int | None,
    rank_b: int | None,
    rtol: float | None,
    atol: float | None,
    step_offset: int | None,
    replicas: bool,
    aligned: bool,
    filters: dict[str, Any],
    progress: _Progress,
) -> str: ...
def match_values(
    a: bytes,
    b: bytes,
    executor: int,
    rank_a: int | None,
    rank_b: int | None,
    rtol: float | None,
    atol: float | None,
    filters: dict[str, Any],
    progress: _Progress,
) -> str: ...
def replay(
    path: bytes,
    executor: int,
    device: bytes | None,
    rank: int | None,
    pid: int | None,
    progress: _Progress,
) -> str: ...
def find_tensor(
    path: bytes, name: bytes, at: int, rank: int | None, pid: int | None, model: bytes | None
) -> int: ...
def replay_tensor(
    path: bytes, executor: int, tensor: int, at: int, progress: _Progress
) -> tuple[str, bytearray]: ...
def replay_call(
    path: bytes, executor: int, index: int, progress: _Progress
) -> tuple[str, bytearray]: ...
def page_data(
    path: bytes,
    max_calls: int,
    max_bytes: int,
    pinned: set[int],
    progress: _Progress,
    filters: dict[str, Any] = ...,
    setup: bool = ...,
) -> str: ...
def check_trace(path: bytes, /) -> dict[str, bool]: ...
def exceptions(path: bytes, /) -> list[dict[str, Any]]: ...
def windows(path: bytes, /) -> str: ...
def unknown_tensor(paths: list[bytes], patterns: list[bytes], /) -> str | None: ...
def count_calls(path: bytes, /) -> tuple[int, list[str]]: ...
def named_operators() -> list[str]: ...
def create_trace(path: bytes, force: bool, force_option: str, /) -> None: ...
def launch_into_trace(
    path: bytes, force: bool, jobs: list[tuple[str, str, Late]], /
) -> tuple[bytes, bool]: ...
def beat_launcher_mark(mark: bytes, beat: int, /) -> None: ...
def retire_launcher_mark(mark: bytes, /) -> bool: ...
def format_duration(duration_ns: int, /) -> str: ...
def format_table(rows: list[list[str]], right_aligned: list[int]) -> list[str]: ...
def crc32c(crc: int, data: bytes, /) -> int: ...
def printable(text: str, /) -> str: ...
def shown_path(path: str, /) -> str: ...
def error_text(type: str, message: str, /) -> str: ...
def short_dtype(name: str, /) -> str: ...
