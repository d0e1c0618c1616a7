"""What a trace holds besides calls: events, and the exceptions that ended its processes."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from torchtap._reading.calls import Call, TensorInfo, make_call


@dataclass(frozen=True, slots=True)
class Event:
    """Something that the program does with tensors outside the dispatcher."""

    kind: str
    """One of "model", "optimizer_step", "returned", "exported" and "saved_for_backward"."""
    name: str
    """By kind: the model's class, the optimizer's class, the path of the module that returned,
    where the tensors went (such as "numpy"), or the autograd node that saved them."""
    number: int
    """The number of the model or of the optimizer within its process. 0 for other kinds."""
    text: str = field(repr=False)
    call: Call = field(repr=False)
    """Its line, step and process. The index is that of the next call."""

    @property
    def tensors(self) -> tuple[TensorInfo, ...]:
        return self.call.inputs

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class ProcessException:
    """The exception that ended a process, or a `record` block."""

    type: str
    message: str
    file: str | None
    """The innermost frame of its traceback."""
    line: int | None
    user_file: str | None
    """The innermost frame outside installed packages and the standard library."""
    user_line: int | None
    pid: int
    rank: int | None
    host: str | None


def parse_events(pieces: Iterable[str]) -> Iterator[Event]:
    """Each piece holds whole lines of JSON."""
    for piece in pieces:
        for fields in map(json.loads, piece.split("\n")[:-1]):
            yield Event(**{**fields, "call": make_call(fields["call"])})
