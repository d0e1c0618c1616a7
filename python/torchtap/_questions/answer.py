"""What the answers of all questions share."""

import json
from typing import Any, TypedDict

from torchtap._reading.calls import Call, CallJson, make_call
from torchtap._reading.listing import Warn


class Answer(TypedDict):
    warnings: list[str]


def parse_answer(text: str, warn: Warn) -> Any:
    answer = json.loads(text)
    for message in answer["warnings"]:
        warn(message)
    return answer


def optional_call(fields: CallJson | None) -> Call | None:
    """A cited call is null if `--max-size` dropped it while the question was being answered."""
    return None if fields is None else make_call(fields)
