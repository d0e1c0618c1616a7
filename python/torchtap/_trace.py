"""Reading a trace. Nothing here imports torch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from torchtap._calls import Call, OpStats, parse_call
from torchtap._errors import TraceWarning

if TYPE_CHECKING:
    from torchtap import _core

Level = Literal["call", "op", "all"]
LEVELS: tuple[Level, ...] = get_args(Level)
StrPath = str | os.PathLike[str]

_NO_END = 2**64 - 1


def core_level(level: Level) -> _core.Level:
    from torchtap import _core

    if level not in LEVELS:
        raise ValueError(f"level must be 'call', 'op' or 'all', not {level!r}")
    return _core.Level[level]


def read_lines(
    path: StrPath,
    style: str,
    level: Level,
    op: str | Iterable[str] | None,
    start: int,
    stop: int | None,
    warn: Callable[[str], None],
) -> Iterator[str]:
    """Gives a listing in pieces of whole lines, then hands `warn` what was amiss."""
    from torchtap import _core

    stop = _NO_END if stop is None else stop
    if start < 0 or stop < 0:
        raise ValueError(f"an index cannot be negative, as {min(start, stop)} is; count from 0")
    patterns = [op] if isinstance(op, str) else list(op or ())
    lines = _core.Lines(
        os.fsencode(path),
        core_level(level),
        [os.fsencode(pattern) for pattern in patterns],
        min(start, _NO_END),
        min(stop, _NO_END),
        _core.Style[style],
    )

    def pieces() -> Iterator[str]:
        yield from filter(None, iter(lines.read, None))
        for message in lines.warnings():
            warn(message)

    return pieces()


def read_stats(path: StrPath, level: Level, warn: Callable[[str], None]) -> list[OpStats]:
    from torchtap import _core

    stats = _core.Stats(os.fsencode(path), core_level(level))
    while stats.read():
        pass
    for message in stats.warnings():
        warn(message)
    return [OpStats(**row) for row in stats.rows()]


class Trace:
    """A trace on disk, from `load` or `record`.

    It holds no calls: each method streams the files anew. Of an incomplete or damaged trace it
    gives the intact part, and issues a `TraceWarning`.
    """

    def __init__(self, path: StrPath) -> None:
        self._path = Path(path).absolute()

    @property
    def path(self) -> Path:
        """The trace's directory."""
        return self._path

    def calls(
        self,
        level: Level = "op",
        *,
        op: str | Iterable[str] | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> Iterator[Call]:
        """The calls of `level` that match a pattern in `op`, with an index in `[start, stop)`."""
        pieces = read_lines(self._path, "json", level, op, start, stop, self._warn)
        return self._parse(pieces)

    def text(
        self,
        level: Level = "op",
        *,
        op: str | Iterable[str] | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> str:
        """The same calls in the text form, each line with its newline."""
        return "".join(read_lines(self._path, "plain", level, op, start, stop, self._warn))

    def stats(self, level: Level = "op") -> list[OpStats]:
        """Totals for each operator overload, the most self time first."""
        return read_stats(self._path, level, self._warn)

    def __iter__(self) -> Iterator[Call]:
        return self.calls()

    def __len__(self) -> int:
        """The number of calls at level `op`."""
        return sum(row.calls for row in read_stats(self._path, "op", lambda _: None))

    def __repr__(self) -> str:
        return f"<torchtap.Trace {os.fspath(self._path)!r}>"

    # A method, so that an iterator keeps a temporary trace alive.
    def _warn(self, message: str) -> None:
        warnings.warn(message, TraceWarning, stacklevel=3)

    @staticmethod
    def _parse(pieces: Iterator[str]) -> Iterator[Call]:
        for piece in pieces:
            yield from map(parse_call, piece.split("\n")[:-1])


def load(path: StrPath) -> Trace:
    """Opens the trace at `path`. Raises `TraceError` if it is none, or of a newer format."""
    from torchtap import _core

    _core.check_trace(os.fsencode(path))
    return Trace(path)
