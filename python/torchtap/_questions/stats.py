"""What does this program run, and what does it waste?"""

import os
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from torchtap._lazy import core
from torchtap._questions.answer import Answer, parse_answer
from torchtap._reading.listing import Level, StrPath, Warn, core_level

Grouping = Literal["api", "module", "line", "phase"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)


@dataclass(frozen=True, slots=True)
class OpStats:
    """The calls of one operator overload. The dictionaries count calls, the commonest first."""

    op: str
    overload: str
    calls: int
    raised: int
    self_ns: int
    total_ns: int
    flops: int
    bytes: int
    dtypes: dict[str, int] = field(hash=False)
    shapes: dict[str, int] = field(hash=False)
    other_shapes: int


@dataclass(frozen=True, slots=True)
class OriginStats:
    """The calls of one api, module, line or phase."""

    name: str | None
    """The api, module, file or phase. None for the calls that have none."""
    line: int | None
    module_class: str | None
    root_class: str | None
    calls: int
    raised: int
    self_ns: int
    total_ns: int
    flops: int
    bytes: int
    ops: dict[str, int] = field(hash=False)


@dataclass(frozen=True, slots=True)
class Waste:
    """The calls of one operator on one line that the program probably did not mean to make."""

    kind: str
    """repeated_cast, repeated_copy, host_read or float64_promotion."""
    file: str | None
    line: int | None
    op: str
    overload: str
    calls: int
    total_ns: int
    bytes: int
    api: str | None
    """Of the first call, as are `module` and `types`."""
    module: str | None
    types: str


class StatsAnswer(Answer):
    level: Level
    by: Grouping | Literal["op"]
    calls: int
    flops: int
    bytes: int
    rows: list[dict[str, Any]]
    """With the fields of `OpStats` or `OriginStats`."""
    waste: list[dict[str, Any]]
    complete: bool


@dataclass(frozen=True)
class Stats:
    rows: list[OpStats] | list[OriginStats]
    waste: list[Waste]
    json: StatsAnswer


def read_stats(
    path: StrPath, level: Level, compiling: bool, warn: Warn, by: Grouping | Literal["op"] = "op"
) -> Stats:
    if by != "op" and by not in GROUPINGS:
        raise ValueError(f"by must be one of op, {', '.join(GROUPINGS)}, not {by!r}")
    answer: StatsAnswer = parse_answer(
        core.stats(os.fsencode(path), core_level(level), core.GroupBy[by], compiling, None), warn
    )
    waste = [Waste(**row) for row in answer["waste"]]
    if by == "op":
        return Stats([OpStats(**row) for row in answer["rows"]], waste, answer)
    # In JSON a row has its name a second time, under the key of the grouping.
    names = [column.name for column in fields(OriginStats)]
    return Stats(
        [OriginStats(*map(row.__getitem__, names)) for row in answer["rows"]], waste, answer
    )
