"""What does this program run, and what does it waste?"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypedDict, TypeVar, get_args

from torchtap._lazy import core
from torchtap._questions.answer import Answer, parse_answer
from torchtap._questions.norms import (
    NORM_FILTERS,
    NormsAnswer,
    ParameterStats,
    parameter_stats,
    read_norms,
)
from torchtap._reading.listing import Level, OnProgress, StrPath, Warn, core_level
from torchtap._reading.selection import Filters, core_filters

Grouping = Literal["api", "module", "line", "phase", "class", "step"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
TREE_GROUPINGS = ("module", "line")

_Row = TypeVar("_Row")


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
    interrupted: int = 0
    """Calls ended by an exception that is only control flow. `raised` leaves them out."""
    errors: dict[str, int] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class OriginStats:
    """The calls of one api, module, class, line, phase or step."""

    name: str | None
    """The api, module, class, file, phase or step. None for the calls that have none."""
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
    interrupted: int = 0
    errors: dict[str, int] = field(default_factory=dict, hash=False)
    step: int | None = None
    user_file: str | None = None
    """By line: the user's line that led to this one. Of several, that with the most time."""
    user_line: int | None = None
    callers: tuple["OriginStats", ...] = ()
    """By line: the row's share for each user's line, if there are several."""
    label: str = ""
    """The name as text shows it."""
    depth: int = 0
    """In a tree, whose rows include the rows below them."""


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
    """Of the first call, as are `module`, `types`, the user's line and `label`."""
    module: str | None
    types: str
    user_file: str | None = None
    user_line: int | None = None
    label: str = ""
    """The lines as text shows them."""
    tensors: dict[str, int] = field(default_factory=dict, hash=False)
    """Calls by the name of the tensor that they read, the commonest first."""
    callers: tuple["Waste", ...] = ()
    """The row's share for each user's line, if there are several."""


class CollectiveTotals(TypedDict):
    op: str
    group: str
    ranks: list[int]
    calls: int
    completed: int
    failed: int
    pending: int
    completion_ns: int


class ProcessEnd(TypedDict):
    pid: int
    rank: int | None
    type: str
    message: str
    file: str | None
    line: int | None
    user_file: str | None
    user_line: int | None
    label: str


class StatsAnswer(Answer):
    level: Level
    by: Grouping | Literal["op"]
    tree: bool
    calls: int
    flops: int
    bytes: int
    setup: bool
    setup_calls: int | None
    windows: list[str]
    steps: list[list[int]]
    after_steps: int | None
    rows: list[dict[str, Any]]
    """With the fields of `OpStats` or `OriginStats`."""
    waste: list[dict[str, Any]]
    collectives: list[CollectiveTotals]
    exceptions: list[ProcessEnd]
    complete: bool


class Rows(list[_Row]):
    """A list, with the whole answer in `json`. That says, for example, what was left out."""

    def __init__(self, rows: Iterable[_Row] = (), json: Any = None) -> None:
        super().__init__(rows)
        self.json = json


@dataclass(frozen=True)
class Stats:
    rows: Rows[OpStats] | Rows[OriginStats]
    waste: Rows[Waste]
    json: StatsAnswer


def narrowing(filters: Filters) -> dict[str, Any]:
    """The filters that can reject a call."""
    return {
        name: value
        for name, value in filters.items()
        if value is not None and not isinstance(value, bool) and (name, value) != ("start", 0)
    }


def not_for_parameters(filters: Filters) -> list[str]:
    return [name for name in narrowing(filters) if name not in NORM_FILTERS]


# In JSON a row has its name a second time, under the key of the grouping.
_ORIGIN_FIELDS = [column.name for column in fields(OriginStats) if column.name != "callers"]


def _origin_stats(row: dict[str, Any]) -> OriginStats:
    callers = tuple(map(_origin_stats, row["callers"]))
    return OriginStats(**{name: row[name] for name in _ORIGIN_FIELDS}, callers=callers)


def _waste(row: dict[str, Any]) -> Waste:
    return Waste(**{**row, "callers": tuple(map(_waste, row["callers"]))})


def read_stats(
    path: StrPath,
    level: Level,
    compiling: bool,
    warn: Warn,
    by: Grouping | Literal["op"] = "op",
    *,
    setup: bool = False,
    tree: bool = False,
    filters: Filters | None = None,
    progress: OnProgress = None,
) -> Stats:
    if by != "op" and by not in GROUPINGS:
        raise ValueError(f"by must be one of op, {', '.join(GROUPINGS)}, parameter, not {by!r}")
    if tree and by not in TREE_GROUPINGS:
        raise ValueError(f"a tree nests modules or lines, so by must be one of those, not {by!r}")
    options = core_filters({**(filters or {}), "compiling": compiling})
    text = core.stats(
        os.fsencode(path),
        core_level(level),
        core.GroupBy["module_class" if by == "class" else by],
        bool(compiling),
        bool(setup),
        bool(tree),
        options if narrowing(filters or {}) else None,
        progress,
    )
    answer: StatsAnswer = parse_answer(text, warn)
    waste = Rows(map(_waste, answer["waste"]), answer)
    if by == "op":
        return Stats(Rows((OpStats(**row) for row in answer["rows"]), answer), waste, answer)
    return Stats(Rows(map(_origin_stats, answer["rows"]), answer), waste, answer)


def read_parameters(path: StrPath, filters: Filters, warn: Warn) -> Rows[ParameterStats]:
    core_filters(filters)  # An unknown name gets that error.
    if others := not_for_parameters(filters):
        raise ValueError(
            f"{others[0]} filters calls, and does not apply to parameters; "
            f"use one of {', '.join(NORM_FILTERS)}"
        )
    answer: NormsAnswer = read_norms(path, filters, warn)
    return Rows(map(parameter_stats, answer["rows"]), answer)
