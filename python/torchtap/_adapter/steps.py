"""Which steps to record."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_NO_END = 2**63
_FORMS = (
    "write 3 for one step, 3:5 for steps 3 and 4, 3: for all from 3 on, "
    "or 3:5/100 for steps 3 and 4 of every 100"
)
Steps = int | range | str


class Window(NamedTuple):
    """Of the steps from `first` to before `end`, the first `length` of every `period`.

    It must match StepWindow in src/adapter/record/step_windows.h.
    """

    first: int
    end: int
    period: int = 1
    length: int = 1


def _parse_window(text: str) -> Window:
    number = r"\s*([0-9]{1,18})?\s*"
    match = re.fullmatch(rf"{number}(:{number})?(?:([:/]){number})?", text)
    if match is None or not text.strip() or (match[4] and not int(match[5] or 0)):
        raise ValueError(f"{text!r} is not a range of steps: {_FORMS}")
    first = int(match[1] or 0)
    end = int(match[3] or _NO_END) if match[2] else first + 1
    if end <= first:
        raise ValueError(f"{text!r} holds no step, since the end is left out: {_FORMS}")
    if match[4] != "/":
        return Window(first, end, int(match[5] or 1))
    if end - first > int(match[5]):
        raise ValueError(f"the steps of {text!r} do not fit into their period: {_FORMS}")
    return Window(first, _NO_END, int(match[5]), end - first)


def parse_steps(text: str) -> list[Window]:
    """Takes `A`, `A:B`, `A:B:STRIDE` and `A:B/PERIOD`, separated by commas."""
    return [_parse_window(part) for part in text.split(",")]


def steps_as_text(steps: Steps | Iterable[Steps] | None) -> tuple[str, ...]:
    """Checks the `steps` of `record`, and gives them in the form of `--steps`."""
    if steps is None:
        return ()
    texts = []
    for item in [steps] if isinstance(steps, Steps) else steps:
        if isinstance(item, range):
            stride = "" if item.step == 1 else f":{item.step}"
            text = f"{item.start}:{item.stop}{stride}"
        else:
            text = str(item)
        parse_steps(text)
        texts.append("".join(text.split()))
    if not texts:
        raise ValueError("steps is empty, so nothing would be recorded; give None for all steps")
    return tuple(texts)
