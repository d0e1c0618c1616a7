"""The JSON objects that `replay` answers with. docs/json.md explains the fields."""

from typing import Literal, TypedDict

from torchtap._questions.answer import Answer
from torchtap._reading.calls import CallJson

Real = float | dict[str, str]


class Origin(TypedDict):
    count: int
    call: CallJson | None


class StoredOperator(TypedDict):
    op: str
    count: int


class ReplayAnswer(Answer):
    reproduced: bool
    first: CallJson | None
    kind: Literal["result", "arguments", "raises"] | None
    message: str | None
    recorded: str | None
    replayed: str | None
    calls: int
    ran: int
    views: int
    stored: int
    stored_operators: list[StoredOperator]
    failed: int
    not_replayed: int
    differing: int
    checked: int
    unchecked: int
    origins: list[Origin]
    first_not_replayed: CallJson | None
    gaps: list[str]
    torch_version: str
    windows: list[str]


class WrongElements(TypedDict):
    error: Real
    tolerance: float
    wrong: int
    count: int
    position: list[int]
    expected: Real
    actual: Real


class OperatorVerdict(TypedDict):
    op: str
    count: int
    calls: int
    message: str | None
    elements: WrongElements | None
    call: CallJson | None
    lines: list[CallJson | None]


class DeviceAnswer(ReplayAnswer):
    device: str
    tested: int
    operators: int
    wrong: list[OperatorVerdict]
    raised: list[OperatorVerdict]
    undecided: list[OperatorVerdict]


class Layout(TypedDict):
    dtype: str
    shape: list[int]
    device: str
    conjugate: bool
    negative: bool


class Extreme(TypedDict):
    value: float
    position: list[int]


class TensorAnswer(ReplayAnswer, Layout):
    tensor: int
    hash: str
    matches: bool | None
    nans: int
    nan_positions: list[list[int]]
    infs: int
    inf_positions: list[list[int]]
    min: Extreme | None
    max: Extreme | None


class StoredResult(Layout):
    output: int | None
    input: int | None
    extent: list[int]


class CallData(ReplayAnswer):
    """Each extent is an offset and a size in the data that comes with it."""

    random_state: list[int]
    inputs: list[list[int] | None]
    results: list[StoredResult]
