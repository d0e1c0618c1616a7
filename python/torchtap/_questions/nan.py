"""Where did this NaN come from?"""

import os
from dataclasses import dataclass, field

from torchtap._lazy import core
from torchtap._questions import nan_text, wording
from torchtap._questions.answer import optional_call, parse_answer
from torchtap._questions.nan_answer import NanAnswer
from torchtap._reading.calls import Call, FusedOp, make_fused_ops
from torchtap._reading.listing import OnProgress, StrPath, Warn


@dataclass(frozen=True)
class NanReport:
    found: bool
    origin: Call | None
    cause: str | None
    json: NanAnswer = field(repr=False, compare=False)

    @property
    def certain(self) -> bool:
        """False if nothing was found, or if the program may expect the value that it gets."""
        return self.json["certain"]

    @property
    def suspects(self) -> tuple[FusedOp, ...]:
        """The operators fused in `origin` that can make such a value, the likeliest first."""
        return make_fused_ops(self.json["suspects"])

    def __str__(self) -> str:
        return wording.join_lines(nan_text.lines(self.json))


def find_nan(path: StrPath, sources: bool, progress: OnProgress, warn: Warn) -> NanReport:
    answer: NanAnswer = parse_answer(
        core.nan(os.fsencode(path), sources, progress), warn, restore_calls=True
    )
    return NanReport(answer["found"], optional_call(answer["origin"]), answer["cause"], answer)
