"""Does a run come out the same when its calls are run again, here or on another device?"""

import os
from dataclasses import dataclass, field
from typing import cast

from torchtap._errors import TraceError
from torchtap._lazy import core
from torchtap._questions import replay_text, wording
from torchtap._questions.answer import optional_call, parse_answer
from torchtap._questions.replay_answer import CallData, DeviceAnswer, OperatorVerdict, ReplayAnswer
from torchtap._reading.calls import Call
from torchtap._reading.listing import OnProgress, StrPath, Warn, check_trace
from torchtap._reading.selection import NO_END


@dataclass(frozen=True)
class FaultyOperator:
    """An operator that is wrong on a device, or raises there."""

    op: str
    count: int
    """How many of its calls do."""
    call: Call | None
    """The worst of those."""


def _operators(verdicts: list[OperatorVerdict]) -> tuple[FaultyOperator, ...]:
    return tuple(
        FaultyOperator(each["op"], each["count"], optional_call(each["call"])) for each in verdicts
    )


@dataclass(frozen=True)
class ReplayReport:
    reproduced: bool
    """Whether every call could be run, and gave the recorded hashes."""
    first: Call | None
    """The first call that did not reproduce."""
    wrong: tuple[FaultyOperator, ...]
    """On the device that was tested, the largest error first."""
    raised: tuple[FaultyOperator, ...]
    json: ReplayAnswer | DeviceAnswer = field(repr=False, compare=False)

    def __str__(self) -> str:
        if "device" in self.json:
            return wording.join_lines(replay_text.device_lines(cast(DeviceAnswer, self.json)))
        return wording.join_lines(replay_text.lines(self.json))


def require_replayable(path: StrPath) -> None:
    """Fails before torch is imported, which takes seconds."""
    if not check_trace(path)["replayable"]:
        raise TraceError(
            f"{os.fspath(path)!r} holds no data to replay from; record with "
            "`torchtap run --replayable`, or `record(replayable=True)`"
        )


def replay(
    path: StrPath,
    device: str | None,
    progress: OnProgress,
    warn: Warn,
    *,
    rank: int | None = None,
    pid: int | None = None,
) -> ReplayReport:
    from torchtap._adapter.executor import executor

    require_replayable(path)
    name = None if device is None else os.fsencode(device)
    with executor() as table:
        text = core.replay(os.fsencode(path), table, name, rank, pid, progress)
    answer = parse_answer(text, warn, restore_calls=True)
    return ReplayReport(
        answer["reproduced"],
        optional_call(answer["first"]),
        _operators(answer.get("wrong", [])),
        _operators(answer.get("raised", [])),
        answer,
    )


def replay_call(
    path: StrPath, index: int, progress: OnProgress, warn: Warn
) -> tuple[CallData, bytearray]:
    """The arguments and results of one call."""
    from torchtap._adapter.executor import executor

    with executor() as table:
        text, data = core.replay_call(os.fsencode(path), table, min(index, NO_END), progress)
    answer: CallData = parse_answer(text, warn)
    if doubt := replay_text.departure(answer):
        warn(f"these are the replay's values, and not exactly the run's: {doubt}")
    return answer, data
