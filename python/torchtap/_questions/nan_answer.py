"""The JSON of `nan`. docs/json.md explains the fields."""

from typing import Any, Literal, TypedDict

from torchtap._questions.answer import Answer, View
from torchtap._reading.calls import CallJson


class Harm(TypedDict):
    kind: Literal[
        "backward_root",
        "gradient",
        "parameter",
        "read_out",
        "raised",
        "decision",
        "state",
        "saved",
        "returned",
        "saturated",
    ]
    certain: bool
    input: int | None
    call: CallJson | None


class Source(TypedDict):
    call: CallJson | None
    count: int
    cause: str
    fate: Literal["harm", "mask", "skipped", "discarded", "unused"]
    end: CallJson | None


class Poisoned(TypedDict):
    name: str
    kind: str
    model: int
    shard: bool


class Finding(TypedDict):
    certain: bool
    origin: CallJson | None
    cause: str | None
    explanation: str | None
    suspects: list[dict[str, Any]]
    harms: list[Harm]
    first_nan: CallJson | None
    mask: CallJson | None
    comes_back: CallJson | None
    earlier: CallJson | None
    path: list[CallJson | None]
    path_omitted: int
    poisoned: list[Poisoned]
    poisoned_count: int
    skipped_steps: int


class _WithSources(Answer, total=False):
    sources: list[Source]


class NanAnswer(_WithSources, Finding):
    found: bool
    others: list[Finding]
    harmless: int
    checked: int
    unchecked: int
    views: list[View]
    windows: list[str]
    trimmed: bool
