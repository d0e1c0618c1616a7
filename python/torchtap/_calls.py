"""The records that reading a trace gives. Their fields are those of the JSON output."""

import json
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A tensor as one call saw it. A size that is symbolic or ragged is None."""

    id: int
    """Its number in the text form: `$id`."""
    dtype: str
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...] | None
    device: str
    layout: str
    storage: int | None
    """Equal for the tensors of one process that share a storage."""
    offset: int | None
    flags: tuple[str, ...]


@dataclass(frozen=True, slots=True, repr=False)
class Call:
    """One entry into PyTorch's dispatcher."""

    index: int
    op: str
    overload: str
    api: str | None
    module: str | None
    file: str | None
    line: int | None
    phase: str | None
    step: int | None
    thread: int
    tid: int
    pid: int
    rank: int | None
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
    args: list[Any] = field(hash=False)
    kwargs: dict[str, Any] = field(hash=False)
    results: list[Any] = field(hash=False)
    text: str

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Call {self.index}: {self.text}>"


@dataclass(frozen=True, slots=True)
class OpStats:
    """The calls of one operator overload. The dictionaries count calls, the commonest first."""

    op: str
    overload: str
    calls: int
    raised: int
    self_ns: int
    total_ns: int
    dtypes: dict[str, int] = field(hash=False)
    shapes: dict[str, int] = field(hash=False)
    other_shapes: int


def _parse_tensor(fields: dict[str, Any]) -> TensorInfo:
    for name, value in fields.items():
        if isinstance(value, list):
            fields[name] = tuple(value)
    return TensorInfo(**fields)


def parse_call(line: str) -> Call:
    fields = json.loads(line)
    fields["levels"] = tuple(fields["levels"])
    for name in ("inputs", "outputs"):
        fields[name] = tuple(map(_parse_tensor, fields[name]))
    return Call(**fields)
