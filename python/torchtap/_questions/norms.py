"""How large are each parameter and its gradient, step by step?"""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

from torchtap._lazy import core
from torchtap._questions.answer import Answer, parse_answer
from torchtap._reading.calls import real
from torchtap._reading.listing import OnProgress, StrPath, Warn
from torchtap._reading.selection import Filters, core_filters

NORM_FILTERS = ("module", "tensor", "step", "rank", "pid")
"""The filters that choose parameters or steps. The others choose calls, and do not apply."""

Norms = tuple[float | None, ...]


@dataclass(frozen=True, slots=True)
class ParameterStats:
    """The L2 norms of one parameter. Each tuple has an item for each of `steps`.

    A norm is None where there is no such tensor, or where no call read all of it.
    """

    name: str | None
    """As in `named_parameters()`. None for the total of a model."""
    label: str
    group: int
    """Equal for the parameters of one model in the same processes."""
    model: int
    model_class: str
    pids: tuple[int, ...]
    ranks: tuple[int, ...]
    shard: bool
    """The norms are those of one rank's part, since the whole cannot be told."""
    elements: int
    trainable: bool
    step_count: int
    unknown: int
    """The number of steps in which it has a gradient whose norm cannot be told."""
    steps: tuple[int, ...] = field(repr=False)
    weight_norms: Norms = field(repr=False)
    """Before the step's update."""
    grad_norms: Norms = field(repr=False)
    """As the optimizer received the gradient: accumulated, averaged over ranks and clipped."""
    raw_grad_norms: Norms = field(repr=False)
    """As backward left the gradient, before any unscaling and clipping."""


class NormsAnswer(Answer):
    by: Literal["parameter"]
    windows: list[str]
    rows: list[dict[str, Any]]
    """With the fields of `ParameterStats`, as are `totals`."""
    totals: list[dict[str, Any]]
    complete: bool


def parameter_stats(row: dict[str, Any]) -> ParameterStats:
    series: dict[str, Any] = {
        name: tuple(map(real, value)) for name, value in row.items() if isinstance(value, list)
    }
    return ParameterStats(**{**row, **series})


def read_norms(
    path: StrPath, filters: Filters, warn: Warn, max_steps: int = 0, progress: OnProgress = None
) -> NormsAnswer:
    """Of more than `max_steps`, it keeps the first, the last and the largest of each stretch."""
    answer: NormsAnswer = parse_answer(
        core.norms(os.fsencode(path), core_filters(filters), max_steps, progress), warn
    )
    return answer
