"""What the answers of all questions share."""

import json
from typing import Any, TypedDict

from torchtap._reading.calls import Call, CallJson, make_call
from torchtap._reading.listing import Warn


class Answer(TypedDict):
    warnings: list[str]


class View(TypedDict):
    """A tensor that is a view of a named one, such as a weight's transpose."""

    tensor: int
    view_of: str
    model: int
    shard: bool


def parse_answer(text: str, warn: Warn, *, restore_calls: bool = False) -> Any:
    """The core abridges a wide call when it cites it again. `restore_calls` undoes that."""
    calls: dict[object, CallJson] = {}

    def restore(fields: dict[str, Any]) -> dict[str, Any]:
        if "duration_ns" not in fields or "levels" not in fields:
            return fields
        key = tuple(fields[name] for name in ("pid", "id", "start_ns", "duration_ns"))
        first = calls.setdefault(key, fields)
        return fields if fields["inputs"] or fields["outputs"] else first

    answer = json.loads(text, object_hook=restore if restore_calls else None)
    for message in answer["warnings"]:
        warn(message)
    return answer


def optional_call(fields: CallJson | None) -> Call | None:
    """A cited call is null if `--max-size` dropped it while the question was being answered."""
    return None if fields is None else make_call(fields)
