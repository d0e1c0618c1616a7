"""Where does the memory go?"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from torchtap._lazy import core
from torchtap._questions import memory_text, wording
from torchtap._questions.answer import optional_call, parse_answer
from torchtap._questions.memory_answer import DeviceJson, GrowthJson, MemoryAnswer
from torchtap._reading.calls import Call
from torchtap._reading.listing import OnProgress, StrPath, Warn

MemoryGrouping = Literal["kind", "module", "line"]
GROUPINGS: tuple[MemoryGrouping, ...] = ("kind", "module", "line")


@dataclass(frozen=True)
class DeviceMemory:
    """The memory of one device in one process."""

    device: str
    rank: int | None
    pid: int
    peak_bytes: int
    bytes: int
    """What is alive at the peak, or at the call that was asked for. So are the fields below."""
    call: Call | None = field(repr=False)
    by_kind: Mapping[str, int] = field(repr=False)
    by_module: Mapping[str | None, int] = field(repr=False)
    checkpointing: Mapping[str, int] = field(repr=False)
    """What it would save on each kind of repeated block, such as "layers.*"."""
    out_of_memory: bool
    json: DeviceJson = field(repr=False, compare=False)


@dataclass(frozen=True)
class Growth:
    file: str | None
    line: int | None
    bytes_per_step: int
    cause: str
    message: str
    device: str
    rank: int | None
    call: Call | None = field(repr=False)


@dataclass(frozen=True)
class MemoryReport:
    peak_bytes: int
    """Of the first of `devices`."""
    devices: tuple[DeviceMemory, ...]
    growth: tuple[Growth, ...]
    by: MemoryGrouping | None = field(repr=False)
    json: MemoryAnswer = field(repr=False, compare=False)

    @property
    def found(self) -> bool:
        """Whether memory grows or has run out."""
        return bool(self.growth) or any(device.out_of_memory for device in self.devices)

    def __str__(self) -> str:
        return wording.join_lines(memory_text.lines(self.json, self.by))


def _device(fields: DeviceJson) -> DeviceMemory:
    alive = fields["alive"]
    savings = reversed(fields["checkpointing"])  # Of two classes, the larger stays.
    return DeviceMemory(
        fields["device"],
        fields["rank"],
        fields["pid"],
        fields["peak_bytes"],
        alive["bytes"],
        optional_call(alive["call"]),
        {group["kind"]: group["bytes"] for group in alive["by_kind"] if group["kind"]},
        {group["module"]: group["bytes"] for group in alive["by_module"]},
        {saving["modules"]: saving["saving_bytes"] for saving in savings},
        fields["failure"] is not None,
        fields,
    )


def _growth(fields: GrowthJson) -> Growth:
    return Growth(
        fields["file"],
        fields["line"],
        fields["bytes_per_step"],
        fields["cause"],
        fields["message"],
        fields["device"],
        fields["rank"],
        optional_call(fields["call"]),
    )


def examine_memory(
    path: StrPath,
    progress: OnProgress,
    warn: Warn,
    *,
    by: MemoryGrouping | None = None,
    device: str | None = None,
    rank: int | None = None,
    at: int | None = None,
    samples: int = 0,
) -> MemoryReport:
    """With `samples`, the JSON also has the `timelines` of the report page."""
    if by is not None and by not in GROUPINGS:
        raise ValueError(f"by must be 'kind', 'module' or 'line', not {by!r}")
    for name, number in (("at", at), ("rank", rank)):
        if number is not None and not 0 <= number < 2**63:
            raise ValueError(f"{name} must be a whole number of 0 or more, not {number!r}")
    chosen = os.fsencode(device or "")
    text = core.memory(os.fsencode(path), by or "kind", chosen, rank, at, samples, progress)
    answer: MemoryAnswer = parse_answer(text, warn)
    devices = tuple(map(_device, answer["devices"]))
    growth = tuple(map(_growth, answer["growth"]))
    return MemoryReport(answer["peak_bytes"], devices, growth, by, answer)
