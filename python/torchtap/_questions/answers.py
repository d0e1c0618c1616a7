"""The answers of `why`, `nan` and `diff`. Each keeps the command's JSON object as `json`."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torchtap._reading.calls import Call, make_call
from torchtap._reading.selection import NO_END

StrPath = str | os.PathLike[str]
OnProgress = Callable[[float], None] | None
Warn = Callable[[str], None]

MOST_DEPTH = 100


def optional_call(fields: dict[str, Any] | None) -> Call | None:
    return None if fields is None else make_call(fields)


@dataclass(frozen=True)
class Why:
    """What made a tensor, and the same for the inputs of that call."""

    tensor: int
    kind: str
    """produced, view, written, outside, repeated (explained elsewhere) or deeper (not followed)."""
    call: Call | None
    inputs: tuple[Why, ...]
    json: dict[str, Any] = field(repr=False, compare=False)

    def __str__(self) -> str:
        from torchtap._questions.why import describe_why

        return describe_why(self)


@dataclass(frozen=True)
class NanReport:
    found: bool
    origin: Call | None
    cause: str | None
    json: dict[str, Any] = field(repr=False, compare=False)

    def __str__(self) -> str:
        from torchtap._questions.nan import describe_nan

        return describe_nan(self)


@dataclass(frozen=True)
class DiffReport:
    identical: bool
    first: Call | None
    kind: str | None
    json: dict[str, Any] = field(repr=False, compare=False)

    def __str__(self) -> str:
        from torchtap._questions.diff import describe_diff

        return describe_diff(self)


def _parse(text: str, warn: Warn) -> dict[str, Any]:
    answer: dict[str, Any] = json.loads(text)
    for message in answer["warnings"]:
        warn(message)
    return answer


def _make_why(node: dict[str, Any]) -> Why:
    inputs = tuple(map(_make_why, node["inputs"]))
    return Why(node["tensor"], node["kind"], optional_call(node["call"]), inputs, node)


def explain(
    path: StrPath, tensor: int, at: int | None, depth: int, progress: OnProgress, warn: Warn
) -> Why:
    from torchtap import _core

    if tensor < 0 or (at or 0) < 0 or not 1 <= depth <= MOST_DEPTH:
        raise ValueError(f"tensor and index count from 0, and depth goes from 1 to {MOST_DEPTH}")
    before = NO_END if at is None else min(at, NO_END)
    text = _core.why(os.fsencode(path), min(tensor, NO_END), before, depth, progress)
    return _make_why(_parse(text, warn))


def find_nan(path: StrPath, sources: bool, progress: OnProgress, warn: Warn) -> NanReport:
    from torchtap import _core

    answer = _parse(_core.nan(os.fsencode(path), sources, progress), warn)
    return NanReport(answer["found"], optional_call(answer["origin"]), answer["cause"], answer)


def compare(
    paths: tuple[StrPath, StrPath],
    ranks: tuple[int, int] | None,
    rtol: float | None,
    atol: float | None,
    progress: OnProgress,
    warn: Warn,
    *,
    aligned: bool = False,
) -> DiffReport:
    from torchtap import _core

    for tolerance in (rtol, atol):
        if tolerance is not None and not (math.isfinite(tolerance) and tolerance >= 0):
            raise ValueError(f"a tolerance is a finite number from 0 up, not {tolerance}")
    rank_a, rank_b = (None, None) if ranks is None else (min(rank, NO_END) for rank in ranks)
    a, b = map(os.fsencode, paths)
    answer = _parse(_core.diff(a, b, rank_a, rank_b, rtol, atol, aligned, progress), warn)
    return DiffReport(answer["identical"], optional_call(answer["first"]), answer["kind"], answer)
