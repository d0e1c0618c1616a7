"""What produced a tensor?"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypedDict, cast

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
    name: str | None
    view_of: str | None
    model: int | None
    shard: bool
    call: CallJson | None
    abridged: bool
    inputs: list[WhyNode]


class WhyAnswer(WhyNode, Answer):
    windows: list[str]


@dataclass(frozen=True)
class Why:
    """What made a tensor, and the same for the inputs of that call."""

    tensor: int
    kind: str
    """produced, view, written, outside, repeated (explained elsewhere) or deeper (not followed)."""
    call: Call | None
    inputs: tuple[Why, ...]
    json: WhyNode = field(repr=False, compare=False)

    @property
    def name(self) -> str | None:
        """The tensor's name, if it is a parameter, a buffer, a gradient or optimizer state."""
        return self.json["name"]

    @property
    def view_of(self) -> str | None:
        """The name of such a tensor, if this one is its transpose, a slice or another view."""
        return self.json["view_of"]

    def __str__(self) -> str:
        lines = list(_lines(self, "", ""))
        # Only the root is a whole answer.
        if windows := cast(WhyAnswer, self.json).get("windows"):
            lines.append(
                f"{wording.windows_text(windows)}. Calls in other steps may have made or changed "
                "these tensors."
            )
        return wording.join_lines(lines)


def checked_tensor(tensor: int | str, at: int | None, choice: tuple[object, ...]) -> int | str:
    """Turns "$12" into 12. `choice` holds the rank, pid and model that go with a name."""
    if isinstance(tensor, str) and re.fullmatch(r"\$[0-9]+", tensor):
        tensor = int(tensor[1:])
    if (not isinstance(tensor, str) and tensor < 0) or (at or 0) < 0:
        raise ValueError("tensor and index count from 0")
    if not isinstance(tensor, str) and any(each is not None for each in choice):
        raise ValueError(f"${tensor} is one tensor already; rank, pid and model go with a name")
    return tensor


def explain(
    path: StrPath,
    tensor: int | str,
    at: int | None,
    depth: int,
    progress: OnProgress,
    warn: Warn,
    *,
    rank: int | None = None,
    pid: int | None = None,
    model: int | str | None = None,
) -> Why:
    tensor = checked_tensor(tensor, at, (rank, pid, model))
    if not 1 <= depth <= MAX_DEPTH:
        raise ValueError(f"depth goes from 1 to {MAX_DEPTH}")
    trace, before = os.fsencode(path), NO_END if at is None else min(at, NO_END)
    if isinstance(tensor, str):
        chosen = None if model is None else os.fsencode(str(model))
        text = core.why_named(
            trace, os.fsencode(tensor), before, depth, rank, pid, chosen, progress
        )
    else:
        text = core.why(trace, min(tensor, NO_END), before, depth, progress)
    answer: WhyAnswer = parse_answer(text, warn)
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
    if (known := node.name or node.view_of) is not None:
        label = wording.name_text(known, node.json["model"], node.json["shard"])
        name += f" ({label})" if node.name else f" (view of {label})"
    if node.call is None:
        return f"{name} ..."
    if node.kind == "outside":
        return f"{name} comes from outside the trace; call {node.call.index} uses it first"
    if node.kind == "repeated":
        return f"{name}: see call {node.call.index}"
    return f"{name} {_VERBS[node.kind]} call {wording.one_line(node.call, names=False).lstrip()}"


def _lines(node: Why, first_prefix: str, prefix: str) -> Iterator[str]:
    yield first_prefix + _label(node)
    for number, child in enumerate(node.inputs, 1):
        branch, below = ("`- ", "   ") if number == len(node.inputs) else ("|- ", "|  ")
        yield from _lines(child, prefix + branch, prefix + below)
