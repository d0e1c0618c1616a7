"""The records that reading a trace gives. Their fields are those of the JSON output."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

CallJson = dict[str, Any]
"""A call object of the JSON output. `make_call` fails if its keys are not the fields of `Call`."""


@dataclass(frozen=True, slots=True)
class Summary:
    """The values of a tensor. The range, mean and norm are those of its finite elements."""

    checked: bool
    """False if it could not be read, and then nothing else is known."""
    hash: str | None = None
    count: int = 0
    nan: int = 0
    posinf: int = 0
    neginf: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    norm: float | None = None
    maybe_uninitialised: bool = False


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A tensor as one call saw it. A size that is symbolic or ragged is None."""

    id: int
    """Its number in the text form: `$id`. In an event, None if no call has used it yet."""
    dtype: str
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...] | None
    device: str
    layout: str
    storage: int | None
    """Equal for the tensors of one process that share a storage."""
    offset: int | None
    flags: tuple[str, ...]
    summary: Summary | None
    """Of an input before the call, or of an output. None without `values`, and for a view."""
    written: Summary | None
    """Of an input after the call has changed it."""
    # Two calls can differ in these for the same tensor, so they do not count for equality.
    name: str | None = field(default=None, compare=False)
    """As in `named_parameters()` or `named_buffers()`, then ".grad" or an optimizer's key."""
    kind: str | None = field(default=None, compare=False)
    """With a name: "parameter", "buffer", "gradient" or "optimizer_state"."""
    model: int | None = field(default=None, compare=False)
    """With a name: the number of its model in the process, since two models can share names."""
    shard: bool = field(default=False, compare=False)
    """The tensor is only this rank's part of what the name stands for."""
    requires_grad: bool | None = field(default=None, compare=False)
    saved: bool | None = field(default=None, compare=False)
    """Whether the autograd node that this call built holds the tensor. None if unknown."""


@dataclass(frozen=True, slots=True)
class Frame:
    file: str | None
    line: int | None
    function: str | None


@dataclass(frozen=True, slots=True)
class Forward:
    """The call, or the autograd.Function, that built an autograd node."""

    op: str
    id: int | None
    index: int | None
    """None unless that call is listed at the same level."""


@dataclass(frozen=True, slots=True)
class CallError:
    """The exception of a call that raised."""

    type: str
    message: str


@dataclass(frozen=True, slots=True)
class Collective:
    group: str
    ranks: tuple[int, ...]
    sequence: int
    peer: int | None
    worker: bool
    """The call is not the collective itself, but one that the group makes to carry it out."""
    state: str
    """One of "completed", "failed", "pending" and "unknown"."""
    end_ns: int | None


@dataclass(frozen=True, slots=True)
class FusedOp:
    """One of the program's operators that Inductor has put into a call."""

    op: str
    file: str | None
    line: int | None
    module: str | None
    user_file: str | None
    user_line: int | None


@dataclass(frozen=True, slots=True, repr=False)
class Call:
    """One entry into PyTorch's dispatcher, or one launch of a compiled kernel."""

    index: int
    op: str
    overload: str
    api: str | None
    module: str | None
    module_class: str | None
    root_class: str | None
    file: str | None
    line: int | None
    function: str | None
    phase: str
    step: int
    thread: int
    tid: int
    pid: int
    rank: int | None
    scopes: tuple[str, ...]
    node: str | None
    forward: Forward | None
    recomputed: bool
    compiled: bool
    compiling: bool
    stack: tuple[Frame, ...] | None
    id: int
    parent: int | None
    depth: int
    levels: tuple[str, ...]
    inner: bool
    start_ns: int
    duration_ns: int
    raised: bool
    finished: bool
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    capture: dict[str, Any] | None = field(hash=False)
    args: list[Any] = field(hash=False)
    kwargs: dict[str, Any] = field(hash=False)
    results: list[Any] = field(hash=False)
    text: str
    host: str | None = None
    """None in a trace from before hosts were recorded."""
    user_file: str | None = None
    """The innermost frame outside installed packages and the standard library."""
    user_line: int | None = None
    user_function: str | None = None
    package_file: str | None = None
    """If `file` belongs to a library, its path from the package's name on."""
    setup: bool | None = None
    """Whether it comes before the first call of a model."""
    grad_enabled: bool | None = None
    training: bool | None = None
    interrupted: bool = False
    """It has no results because of an exception that is only control flow."""
    error: CallError | None = None
    collective: Collective | None = None
    fused: tuple[FusedOp, ...] | None = None
    """None unless Inductor has generated the call."""

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Call {self.index}: {self.text}>"


def real(value: Any) -> Any:
    """JSON writes a number that is not finite as {"float": "inf"}."""
    return float(value["float"]) if isinstance(value, dict) else value


def _make_tensor(fields: dict[str, Any]) -> TensorInfo:
    made: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            made[name] = Summary(**{key: real(item) for key, item in value.items()})
        else:
            made[name] = tuple(value) if isinstance(value, list) else value
    return TensorInfo(**made)


def make_fused_ops(ops: Iterable[dict[str, Any]]) -> tuple[FusedOp, ...]:
    return tuple(FusedOp(**op) for op in ops)


def make_call(fields: CallJson) -> Call:
    stack, forward = fields["stack"], fields["forward"]
    error, collective = fields["error"], fields["collective"]
    if collective is not None:
        collective = Collective(**{**collective, "ranks": tuple(collective["ranks"])})
    return Call(
        **{
            **fields,
            "levels": tuple(fields["levels"]),
            "scopes": tuple(fields["scopes"]),
            "inputs": tuple(map(_make_tensor, fields["inputs"])),
            "outputs": tuple(map(_make_tensor, fields["outputs"])),
            "stack": None if stack is None else tuple(Frame(**frame) for frame in stack),
            "forward": None if forward is None else Forward(**forward),
            "error": None if error is None else CallError(**error),
            "collective": collective,
            "fused": None if fields["fused"] is None else make_fused_ops(fields["fused"]),
        }
    )


def parse_calls(pieces: Iterable[str]) -> Iterator[Call]:
    """Each piece holds whole lines of JSON."""
    for piece in pieces:
        yield from map(make_call, map(json.loads, piece.split("\n")[:-1]))
