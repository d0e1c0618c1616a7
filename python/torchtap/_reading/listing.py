"""Reading the calls of a trace through the core."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, get_args

from torchtap._lazy import core
from torchtap._reading.selection import Filters, core_filters

Level = Literal["call", "op", "all"]
LEVELS: tuple[Level, ...] = get_args(Level)
StrPath = str | os.PathLike[str]
OnProgress = Callable[[float], None] | None
Warn = Callable[[str], None]


def core_level(level: Level) -> core.Level:
    if level not in LEVELS:
        raise ValueError(f"level must be 'call', 'op' or 'all', not {level!r}")
    return core.Level[level]


def check_trace(path: StrPath) -> dict[str, bool]:
    """Whether it has "values" and "stacks", and is "replayable". Raises if it is not a trace."""
    return core.check_trace(os.fsencode(path))


def read_windows(path: StrPath) -> tuple[str, ...]:
    """The values of `run --steps`. Empty if all steps were recorded."""
    return tuple(filter(None, core.windows(os.fsencode(path)).split(",")))


def read_lines(
    path: StrPath,
    style: str,
    level: Level,
    filters: Filters,
    warn: Warn,
    layout: Mapping[str, object] | None = None,
) -> Iterator[str]:
    """Yields a listing in pieces of whole lines, then calls `warn` with the trace's warnings.

    `layout` holds the core's options that are not public filters.
    """
    options = {**core_filters(filters), **(layout or {})}
    lines = core.Lines(os.fsencode(path), core_level(level), core.Style[style], options)

    def pieces() -> Iterator[str]:
        yield from filter(None, iter(lines.read, None))
        for message in lines.warnings():
            warn(message)

    return pieces()


def count_calls(path: StrPath, warn: Warn) -> int:
    """The number of calls at level `op`."""
    count, warnings = core.count_calls(os.fsencode(path))
    for message in warnings:
        warn(message)
    return count


def open_export(paths: Sequence[StrPath], level: Level, filters: Filters) -> core.Export:
    return core.Export(list(map(os.fsencode, paths)), core_level(level), core_filters(filters))
