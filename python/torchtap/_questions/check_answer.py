"""The JSON of `check`. docs/json.md explains the fields."""

from typing import TypedDict

from torchtap._questions.answer import Answer, View
from torchtap._reading.calls import CallJson


class FindingJson(TypedDict):
    rule: str
    message: str
    certain: bool
    call: CallJson | None
    related: list[CallJson | None]
    notes: list[str]
    names: list[str]
    name_count: int
    ranks: list[int]
    fix: str


class SkippedJson(TypedDict):
    rule: str
    reason: str
    flag: str | None
    partly: bool


class CheckAnswer(Answer):
    findings: list[FindingJson]
    skipped: list[SkippedJson]
    cannot_tell: bool
    checked: list[str]
    calls: int
    views: list[View]
    windows: list[str]
