"""The JSON object that `diff` answers with. docs/json.md explains the fields."""

from typing import Any, Literal, TypedDict

from torchtap._questions.answer import Answer, View
from torchtap._reading.calls import CallJson


class ChangedArgument(TypedDict):
    name: str
    a: str
    b: str


class RunCall(TypedDict):
    run: Literal["a", "b"]
    call: CallJson | None


class ExtraCalls(RunCall):
    count: int


class Rewrite(TypedDict):
    a: CallJson | None
    b: CallJson | None
    rejoined: CallJson | None
    count: int


class ChangedSetting(TypedDict):
    name: str
    a: str
    b: str


class Named(TypedDict):
    tensor: str | None
    parameter: str | None


class Output(RunCall, Named):
    kind: Literal["read_out", "saved", "returned", "sent", "loss", "parameter"]


class Replicas(Named):
    in_sync: bool
    ranks: list[int]
    compared_ranks: int
    steps: int
    parameters: int
    step: int | None
    differing: int
    from_start: bool
    call: CallJson | None


class Growth(TypedDict):
    module: str | None
    phase: str
    calls: int
    differing: int
    first: float | dict[str, str]
    largest: float | dict[str, str]


class AlignedCalls(TypedDict):
    a: CallJson | None
    b: CallJson | None
    differ: bool


class _WithAligned(Answer, total=False):
    aligned: list[AlignedCalls]


class DiffAnswer(_WithAligned, Named):
    identical: bool
    first: CallJson | None
    run: Literal["a", "b"] | None
    kind: str | None
    a: CallJson | None
    b: CallJson | None
    reaches: Output | None
    arguments: list[ChangedArgument]
    suspects: list[dict[str, Any]]
    causes: list[RunCall]
    compared: Literal["values", "structure"]
    matched: int
    differing: int
    outputs: int
    summaries: bool
    blind_to_order: bool
    unchecked: int
    only_in_a: int
    only_in_b: int
    extras: list[ExtraCalls]
    rewrites: list[Rewrite]
    settings: list[ChangedSetting]
    exception_in_a: str | None
    exception_in_b: str | None
    replicas: Replicas | None
    growth: list[Growth]
    filtered: bool
    steps: list[list[int]]
    pairing: Literal["windows", "trimmed", "resumed", "given"] | None
    step_offset: int
    compiled_run: Literal["a", "b"] | None
    undecided: int
    largest_rounding: float
    views_in_a: list[View]
    views_in_b: list[View]
