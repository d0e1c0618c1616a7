"""Reading a trace. Nothing here imports torch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args, overload

from torchtap._errors import TraceWarning
from torchtap._questions.answers import DiffReport, NanReport, Warn, Why, compare, explain, find_nan
from torchtap._reading.calls import Call, OpStats, OriginStats, Waste, parse_calls
from torchtap._reading.selection import Filters, core_filters

if TYPE_CHECKING:
    import pyarrow
    from typing_extensions import Unpack

    from torchtap import _core

Level = Literal["call", "op", "all"]
LEVELS: tuple[Level, ...] = get_args(Level)
StrPath = str | os.PathLike[str]
Grouping = Literal["api", "module", "line", "phase"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)


def core_level(level: Level) -> _core.Level:
    from torchtap import _core

    if level not in LEVELS:
        raise ValueError(f"level must be 'call', 'op' or 'all', not {level!r}")
    return _core.Level[level]


def check_trace(path: StrPath) -> dict[str, bool]:
    """Whether it holds "values" and "stacks". Raises `TraceError` if it is no trace."""
    from torchtap import _core

    return _core.check_trace(os.fsencode(path))


def read_lines(
    path: StrPath,
    style: str,
    level: Level,
    filters: Filters,
    warn: Warn,
    layout: dict[str, bool] | None = None,
) -> Iterator[str]:
    """Gives a listing in pieces of whole lines, then hands `warn` what was amiss."""
    from torchtap import _core

    options = {**core_filters(filters), **(layout or {})}
    lines = _core.Lines(os.fsencode(path), core_level(level), _core.Style[style], options)

    def pieces() -> Iterator[str]:
        yield from filter(None, iter(lines.read, None))
        for message in lines.warnings():
            warn(message)

    return pieces()


class Totals(NamedTuple):
    rows: list[OpStats] | list[OriginStats]
    waste: list[Waste]


def read_stats(
    path: StrPath, level: Level, compiling: bool, warn: Warn, by: Grouping | Literal["op"] = "op"
) -> Totals:
    from torchtap import _core

    if by != "op" and by not in GROUPINGS:
        raise ValueError(f"by must be one of op, {', '.join(GROUPINGS)}, not {by!r}")
    source = (os.fsencode(path), core_level(level))
    stats = (
        _core.Stats(*source, compiling)
        if by == "op"
        else _core.OriginStats(*source, _core.GroupBy[by], compiling)
    )
    while stats.read():
        pass
    for message in stats.warnings():
        warn(message)
    waste = [Waste(**row) for row in stats.waste()]
    if by == "op":
        return Totals([OpStats(**row) for row in stats.rows()], waste)
    return Totals([OriginStats(**row) for row in stats.rows()], waste)


def open_export(paths: Sequence[StrPath], level: Level, filters: Filters) -> _core.Export:
    from torchtap import _core

    return _core.Export(list(map(os.fsencode, paths)), core_level(level), core_filters(filters))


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

    @property
    def complete(self) -> bool:
        """False if it is still being written, was cut off, or has lost calls. It reads it all."""
        problems: list[str] = []
        read_stats(self._path, "op", False, problems.append)
        return not problems

    def calls(self, level: Level = "op", **filters: Unpack[Filters]) -> Iterator[Call]:
        """The calls of `level` that pass the filters, which are those of `torchtap show`."""
        return parse_calls(read_lines(self._path, "json", level, filters, self._warn))

    def text(self, level: Level = "op", **filters: Unpack[Filters]) -> str:
        """The same calls in the text form, each line with its newline."""
        return "".join(read_lines(self._path, "plain", level, filters, self._warn))

    @overload
    def stats(
        self, level: Level = ..., *, by: Literal["op"] = ..., compiling: bool = ...
    ) -> list[OpStats]: ...
    @overload
    def stats(
        self, level: Level = ..., *, by: Grouping, compiling: bool = ...
    ) -> list[OriginStats]: ...
    def stats(
        self, level: Level = "op", *, by: Grouping | Literal["op"] = "op", compiling: bool = False
    ) -> list[OpStats] | list[OriginStats]:
        """Totals by operator overload, api, module, line or phase, the most self time first."""
        return read_stats(self._path, level, compiling, self._warn, by).rows

    def waste(self) -> list[Waste]:
        """Repeated casts and copies, host reads and promotions to float64, the most time first."""
        return read_stats(self._path, "op", False, self._warn).waste

    def why(self, tensor: int, *, at: int | None = None, depth: int = 6) -> Why:
        """What made `$tensor`, as the call with index `at` saw it or as the trace leaves it."""
        return explain(self._path, tensor, at, depth, None, self._warn)

    def nan(self, *, all: bool = False) -> NanReport:
        """The call that made the NaN or Inf that did harm. `all` lists the harmless ones too."""
        return find_nan(self._path, all, None, self._warn)

    def diff(
        self,
        other: Trace | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        ranks: tuple[int, int] | None = None,
    ) -> DiffReport:
        """Where this run, A, and `other` part, or two `ranks` of this one."""
        if other is None and ranks is None:
            raise ValueError("there is nothing to compare with; give another trace, or ranks")
        if other is not None and not isinstance(other, Trace):
            raise TypeError(f"diff takes a Trace, not {other!r}; open it with torchtap.load")
        paths = (self._path, self._path if other is None else other.path)
        return compare(paths, ranks, rtol, atol, None, self._warn)

    def to_arrow(
        self,
        level: Level = "op",
        *,
        table: Literal["calls", "tensors"] = "calls",
        **filters: Unpack[Filters],
    ) -> pyarrow.Table:
        """A table of `torchtap export --format parquet`, in memory. It needs pyarrow."""
        from torchtap._output.arrow import read_table

        return read_table(open_export([self._path], level, filters), table, self._warn)

    def __iter__(self) -> Iterator[Call]:
        return self.calls()

    def __len__(self) -> int:
        """The number of calls at level `op`."""
        return sum(row.calls for row in read_stats(self._path, "op", False, lambda _: None).rows)

    def __repr__(self) -> str:
        return f"<torchtap.Trace {os.fspath(self._path)!r}>"

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from torchtap._output.notebook import calls_table

        return calls_table(self._path)

    # A method, so that an iterator keeps a temporary trace alive.
    def _warn(self, message: str) -> None:
        warnings.warn(message, TraceWarning, stacklevel=3)


def load(path: StrPath) -> Trace:
    """Opens the trace at `path`. Raises `TraceError` if it is none, or of a newer format."""
    check_trace(path)
    return Trace(path)
