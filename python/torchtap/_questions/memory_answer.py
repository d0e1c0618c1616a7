"""The JSON of `memory`. docs/json.md explains the fields."""

from typing import Literal, TypedDict

from torchtap._questions.answer import Answer
from torchtap._reading.calls import CallJson

MemoryKind = Literal[
    "parameter",
    "buffer",
    "gradient",
    "optimizer_state",
    "activation",
    "input",
    "temporary",
    "other",
]


class LineJson(TypedDict):
    file: str | None
    line: int | None
    package_file: str | None
    user_file: str | None
    user_line: int | None


class PoolJson(TypedDict):
    """One device in one process."""

    device: str
    rank: int | None
    pid: int
    host: str | None


class ShapeJson(TypedDict):
    dtype: str | None
    shape: list[int] | None


class GroupJson(LineJson):
    bytes: int
    count: int
    kind: MemoryKind | None
    module: str | None


class SaverJson(LineJson):
    node: str | None
    module: str | None
    op: str


class BlockJson(LineJson, ShapeJson):
    bytes: int
    count: int
    kind: MemoryKind
    source: Literal["allocated", "existing", "external"]
    name: str | None
    model: int | None
    shard: bool
    has_other_names: bool
    module: str | None
    op: str | None
    made_at: int | None
    last_used_at: int | None
    why: Literal["saved", "view", "unused"] | None
    view_bytes: int | None
    saved_for: SaverJson | None


class AliveJson(TypedDict):
    bytes: int
    call: CallJson | None
    step: int
    allocated_bytes: int
    existing_bytes: int
    external_bytes: int
    unseen_bytes: int
    reserved_bytes: int | None
    saved_bytes: int
    view_bytes: int
    unused_bytes: int
    by_kind: list[GroupJson]
    by_module: list[GroupJson]
    by_line: list[GroupJson]
    largest: list[BlockJson]
    idle: list[BlockJson]


class FailureJson(TypedDict):
    cause: Literal["allocation", "killed"]
    fatal: bool
    count: int
    request_bytes: int | None
    alive: AliveJson


class ModuleSavingJson(TypedDict):
    module: str
    saving_bytes: int


class SavingJson(TypedDict):
    modules: str
    module_class: str | None
    saving_bytes: int
    each: list[ModuleSavingJson]


class DeviceJson(PoolJson):
    runs_model: bool
    counted_by: Literal["allocator", "statistics", "storages"]
    peak_bytes: int
    alive: AliveJson
    failure: FailureJson | None
    checkpointing: list[SavingJson]
    checkpointing_doubt: str | None


class GrowthJson(LineJson, PoolJson, ShapeJson):
    bytes_per_step: int
    per: Literal["step", "model_call"]
    bytes: int
    steps: int
    cause: Literal[
        "graph_chain",
        "graph",
        "saved",
        "view",
        "copied",
        "kept",
        "in_use",
        "awaits_backward",
        "scalars",
    ]
    message: str
    fix: str | None
    call: CallJson | None
    view_call: CallJson | None


class MemoryAnswer(Answer):
    peak_bytes: int
    live: list[GroupJson]
    at: int | None
    devices: list[DeviceJson]
    growth: list[GrowthJson]
    harmless_growth: list[GrowthJson]
    growing_lines: int
    steps: int
    model_calls: int
    can_tell_growth: bool
    trimmed: bool
    windows: list[str]
