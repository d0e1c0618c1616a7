"""The filters of a listing, as the core takes them."""

import os
from collections.abc import Iterable
from typing import Any, Literal, TypedDict, get_args

from torchtap._lazy import core

Patterns = str | Iterable[str] | None
Phase = Literal["forward", "backward", "optimizer"]
PHASES: tuple[Phase, ...] = get_args(Phase)
NO_END = 2**63 - 1


class Filters(TypedDict, total=False):
    """A call must pass each filter, by any of its patterns."""

    op: Patterns
    api: Patterns
    module: Patterns
    file: Patterns
    scope: Patterns
    tensor: Patterns
    phase: Phase | None
    step: int | range | None
    thread: int | None
    pid: int | None
    rank: int | None
    start: int
    stop: int | None
    tail: int | None
    compiling: bool
    events: bool


def _count(name: str, value: int) -> int:
    if value < 0:
        raise ValueError(f"{name} cannot be negative, as {value} is; count from 0")
    return min(value, NO_END)


def core_filters(filters: Filters) -> dict[str, Any]:
    options: dict[str, Any] = {}
    given: dict[str, Any] = dict(filters)
    for name, value in given.items():
        if name not in Filters.__annotations__:
            raise TypeError(
                f"{name!r} is not a filter; use one of {', '.join(Filters.__annotations__)}"
            )
        if value is None:
            continue
        if name in ("op", "api", "module", "file", "scope", "tensor"):
            options[name] = [
                os.fsencode(text) for text in ([value] if isinstance(value, str) else value)
            ]
        elif name == "phase":
            if value not in PHASES:
                raise ValueError(f"phase must be one of {', '.join(PHASES)}, not {value!r}")
            options[name] = core.Phase[value]
        elif name == "step":
            steps = value if isinstance(value, range) else range(value, value + 1)
            if steps.step != 1:
                raise ValueError(f"step takes a number or a range without gaps, not {value!r}")
            options["first_step"] = _count(name, steps.start)
            options["end_step"] = _count(name, steps.stop)
        else:
            options[name] = bool(value) if name in ("compiling", "events") else _count(name, value)
    return options
