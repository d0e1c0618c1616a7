"""The JSON object that `diff --match values` answers with. docs/json.md explains the fields."""

from typing import Literal, TypedDict

from torchtap._questions.answer import Answer, View
from torchtap._questions.replay_answer import Real
from torchtap._reading.calls import CallJson


class ElementErrors(TypedDict):
    count: int
    beyond_tolerance: int
    largest: Real
    a: Real
    b: Real
    position_in_a: list[int]
    position_in_b: list[int]


class PairError(TypedDict):
    relative: Real
    tolerance: Real
    near: bool
    elements: ElementErrors | None


class LastMatch(TypedDict):
    a: CallJson | None
    b: CallJson | None
    error: Real
    layout: Literal["same", "reordered", "part", "whole"]


class UnmatchedInput(TypedDict):
    name: str | None
    dtype: str
    shape: list[int]
    call: CallJson | None


class Counts(TypedDict):
    values: int
    matched: int
    partly_matched: int
    undecided: int
    outputs: int
    matched_outputs: int
    reordered_outputs: int
    largest_error: Real


class MatchAnswer(Answer):
    identical: bool
    match: Literal["values"]
    compared: Literal["elements", "summaries"]
    kind: Literal["no_match", "random_state", "ends_early"] | None
    first: CallJson | None
    region: list[CallJson]
    region_calls: int
    a: CallJson | None
    b: CallJson | None
    error: PairError | None
    last_matches: list[LastMatch]
    unmatched_inputs: list[UnmatchedInput]
    in_a: Counts
    in_b: Counts
    views_in_a: list[View]
    views_in_b: list[View]
