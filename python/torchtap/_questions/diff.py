"""Where do two runs diverge?"""

import math
import os
from dataclasses import dataclass, field
from typing import Any

from torchtap._lazy import core
from torchtap._questions import diff_text, wording
from torchtap._questions.answer import optional_call, parse_answer
from torchtap._questions.diff_answer import DiffAnswer
from torchtap._reading.calls import Call, FusedOp, make_fused_ops
from torchtap._reading.listing import OnProgress, StrPath, Warn
from torchtap._reading.selection import NO_END, Filters, core_filters

_RUNS = 2


@dataclass(frozen=True)
class DiffReport:
    identical: bool
    first: Call | None
    kind: str | None
    json: DiffAnswer = field(repr=False, compare=False)

    @property
    def suspects(self) -> tuple[FusedOp, ...]:
        """If `first` is a fused kernel, its operators that go into the result without a match."""
        return make_fused_ops(self.json["suspects"])

    def __str__(self) -> str:
        return wording.join_lines(diff_text.lines(self.json))


@dataclass(frozen=True)
class Comparison:
    """How to compare. The fields are the arguments of `Trace.diff`."""

    ranks: tuple[int, int] | None = None
    rtol: float | None = None
    atol: float | None = None
    pair_steps: tuple[int, int] | None = None
    replicas: bool = False

    def __post_init__(self) -> None:
        for tolerance in (self.rtol, self.atol):
            if tolerance is not None and not (math.isfinite(tolerance) and tolerance >= 0):
                raise ValueError(f"a tolerance must be finite and not negative, unlike {tolerance}")
        steps = self.pair_steps
        if steps is not None and not (
            isinstance(steps, tuple | list)
            and len(steps) == _RUNS
            and all(isinstance(step, int) and step >= 0 for step in steps)
        ):
            raise ValueError(f"pair_steps is a step of each run, such as (100, 0), not {steps!r}")

    @property
    def step_offset(self) -> int | None:
        if self.pair_steps is None:
            return None
        return min(self.pair_steps[0], NO_END) - min(self.pair_steps[1], NO_END)


def ranks_and_filters(
    how: Comparison, filters: Filters
) -> tuple[int | None, int | None, dict[str, Any]]:
    ranks = how.ranks
    options = core_filters(filters)
    for name in ("compiling", "events"):
        if options.get(name):
            raise ValueError(f"diff compares only the program's own calls; leave out `{name}`")
    if "rank" in options:
        if ranks is not None:
            raise ValueError(
                "`rank` takes the same rank of both runs; give it or `ranks`, not both"
            )
        ranks = (options["rank"], options["rank"])
    rank_a, rank_b = (None, None) if ranks is None else (min(rank, NO_END) for rank in ranks)
    return rank_a, rank_b, options


def compare(
    paths: tuple[StrPath, StrPath],
    how: Comparison,
    progress: OnProgress,
    warn: Warn,
    *,
    aligned: bool = False,
    filters: Filters | None = None,
) -> DiffReport:
    rank_a, rank_b, options = ranks_and_filters(how, filters or {})
    a, b = map(os.fsencode, paths)
    text = core.diff(
        a,
        b,
        rank_a,
        rank_b,
        how.rtol,
        how.atol,
        how.step_offset,
        how.replicas,
        aligned,
        options,
        progress,
    )
    answer: DiffAnswer = parse_answer(text, warn, restore_calls=True)
    return DiffReport(answer["identical"], optional_call(answer["first"]), answer["kind"], answer)
