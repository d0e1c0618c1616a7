"""What is wrong with this run?"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchtap._lazy import core
from torchtap._questions import check_text, wording
from torchtap._questions.answer import optional_call, parse_answer
from torchtap._questions.check_answer import CheckAnswer, FindingJson
from torchtap._reading.calls import Call, make_call
from torchtap._reading.listing import OnProgress, StrPath, Warn

RuleNames = str | Iterable[str]
"""One text may hold several names, separated by commas."""


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    call: Call | None
    related: tuple[Call, ...] = field(repr=False)
    names: tuple[str, ...]
    ranks: tuple[int, ...]
    certain: bool
    fix: str


@dataclass(frozen=True)
class SkippedRule:
    rule: str
    reason: str
    flag: str | None
    partly: bool


@dataclass(frozen=True)
class CheckReport:
    findings: tuple[Finding, ...]
    skipped: tuple[SkippedRule, ...]
    json: CheckAnswer = field(repr=False, compare=False)

    @property
    def cannot_tell(self) -> bool:
        """Nothing was found, but no chosen rule had its facts, or the run may have hung."""
        return self.json["cannot_tell"]

    def __str__(self) -> str:
        return wording.join_lines(check_text.lines(self.json))


def _finding(fields: FindingJson) -> Finding:
    return Finding(
        fields["rule"],
        fields["message"],
        optional_call(fields["call"]),
        tuple(make_call(call) for call in fields["related"] if call),
        tuple(fields["names"]),
        tuple(fields["ranks"]),
        fields["certain"],
        fields["fix"],
    )


def _encoded(rules: RuleNames) -> list[bytes]:
    texts = [rules] if isinstance(rules, str) else rules
    return [os.fsencode(name.strip()) for text in texts for name in text.split(",")]


def check(
    path: StrPath, progress: OnProgress, warn: Warn, only: RuleNames = (), ignore: RuleNames = ()
) -> CheckReport:
    text = core.check(os.fsencode(path), _encoded(only), _encoded(ignore), progress)
    answer: CheckAnswer = parse_answer(text, warn, restore_calls=True)
    skipped = tuple(SkippedRule(**fields) for fields in answer["skipped"])
    return CheckReport(tuple(map(_finding, answer["findings"])), skipped, answer)
