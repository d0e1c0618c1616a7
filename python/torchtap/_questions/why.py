"""What produced a tensor?"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from torchtap._lazy import core
from torchtap._questions import wording
from torchtap._questions.answer import Answer, parse_answer
from torchtap._reading.calls import Call, CallJson, make_call
from torchtap._reading.listing import OnProgress, StrPath, Warn
from torchtap._reading.selection import NO_END

MAX_DEPTH = 100
_VERBS = {"produced": "made by", "view": "is a view:", "written": "last written by"}


class WhyNode(TypedDict):
    tensor: int
    kind: Literal["produced", "view", "written", "outside", "repeated", "deeper"]
    call: CallJson | None
    abridged: bool
    inputs: list[WhyNode]


class WhyAnswer(WhyNode, Answer):
    pass


@dataclass(frozen=True)
class Why:
    """What made a tensor, and the same for the inputs of that call."""

    tensor: int
    kind: str
    """produced, view, written, outside, repeated (explained elsewhere) or deeper (not followed)."""
    call: Call | None
    inputs: tuple[Why, ...]
    json: WhyNode = field(repr=False, compare=False)

    def __str__(self) -> str:
        return wording.join_lines(_lines(self, "", ""))


def explain(
    path: StrPath, tensor: int, at: int | None, depth: int, progress: OnProgress, warn: Warn
) -> Why:
    if tensor < 0 or (at or 0) < 0 or not 1 <= depth <= MAX_DEPTH:
        raise ValueError(f"tensor and index count from 0, and depth goes from 1 to {MAX_DEPTH}")
    before = NO_END if at is None else min(at, NO_END)
    answer: WhyAnswer = parse_answer(
        core.why(os.fsencode(path), min(tensor, NO_END), before, depth, progress), warn
    )
    return _make_why(answer, {})


def _make_why(node: WhyNode, calls: dict[int, Call]) -> Why:
    """`calls` holds those made so far. The first node that cites a call has it unabridged."""
    call = None
    if fields := node["call"]:
        call = calls[fields["index"]] = calls.get(fields["index"]) or make_call(fields)
    inputs = tuple(_make_why(child, calls) for child in node["inputs"])
    return Why(node["tensor"], node["kind"], call, inputs, node)


def _label(node: Why) -> str:
    name = f"${node.tensor}"
    if node.call is None:
        return f"{name} ..."
    if node.kind == "outside":
        return f"{name} comes from outside the trace; call {node.call.index} uses it first"
    if node.kind == "repeated":
        return f"{name}: see call {node.call.index}"
    return f"{name} {_VERBS[node.kind]} call {wording.one_line(node.call).lstrip()}"


def _lines(node: Why, first_prefix: str, prefix: str) -> Iterator[str]:
    yield first_prefix + _label(node)
    for number, child in enumerate(node.inputs, 1):
        branch, below = ("`- ", "   ") if number == len(node.inputs) else ("|- ", "|  ")
        yield from _lines(child, prefix + branch, prefix + below)
