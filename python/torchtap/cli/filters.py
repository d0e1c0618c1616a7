"""The options that filter the calls of a trace."""

import argparse
import os
import re
from collections.abc import Sequence
from typing import cast

from torchtap._lazy import core
from torchtap._reading.listing import StrPath, read_windows
from torchtap._reading.selection import NO_END, PHASES, Filters, core_filters
from torchtap.cli import common


def _index_range(text: str) -> tuple[int, int | None]:
    if re.fullmatch(r"[0-9]+", text):
        return int(text), int(text) + 1
    match = re.fullmatch(r"([0-9]*):([0-9]*)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a range: write 10:20, 10:, :20 or 10")
    start, stop = int(match[1] or 0), int(match[2]) if match[2] else None
    if stop is not None and stop < start:
        raise argparse.ArgumentTypeError(f"{text!r} ends before it starts: write {stop}:{start}")
    return start, stop


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--op",
        metavar="PATTERN",
        action="append",
        help="only operators that match, such as mm, aten::add.Tensor or '*conv*'; can be repeated",
    )
    parser.add_argument(
        "--range",
        metavar="START:STOP",
        type=_index_range,
        default=(0, None),
        help="only calls from index START to before STOP; either can be left out",
    )
    for name, help_text in (
        ("api", "only calls of these functions, such as conv2d or 'torch.linalg.*'"),
        ("module", "only calls inside the module with this path, or in modules of this class"),
        ("file", "only calls whose innermost or user's line is here: model.py or model.py:42"),
        ("scope", "only calls inside this record_function range"),
        ("tensor", "only calls that touch a tensor of this name, such as fc.weight or '*.grad'"),
    ):
        parser.add_argument(f"--{name}", metavar="PATTERN", action="append", help=help_text)
    parser.add_argument("--phase", choices=PHASES, help="only calls of this phase")
    parser.add_argument(
        "--step", metavar="START:STOP", type=_index_range, help="only calls of these steps"
    )
    for name in ("thread", "pid", "rank"):
        parser.add_argument(f"--{name}", metavar="N", type=common.count, help=f"only this {name}")


def chosen(arguments: argparse.Namespace) -> Filters:
    """Most filters have an option of the same name."""
    given = vars(arguments)
    filters = {name: given[name] for name in Filters.__annotations__ if name in given}
    filters["start"], filters["stop"] = arguments.range
    if steps := arguments.step:
        filters["step"] = range(steps[0], NO_END if steps[1] is None else steps[1])
    return cast(Filters, filters)


def _specific_hint(filters: Filters, traces: Sequence[StrPath]) -> str | None:
    names = core_filters(filters).get("tensor")
    if names and traces and (hint := core.unknown_tensor(list(map(os.fsencode, traces)), names)):
        return hint
    if (
        filters.get("step") is not None
        and len(traces) == 1
        and (windows := read_windows(traces[0]))
    ):
        return core.printable(f"the trace was recorded with --steps {', '.join(windows)}")
    return None


def explain_no_calls(filters: Filters, level: str, traces: Sequence[StrPath] = ()) -> None:
    """With `traces`, it can tell that a name or a step is not in them."""
    others = ("start", "compiling", "events")
    narrowed = any(value is not None for name, value in filters.items() if name not in others)
    if hint := _specific_hint(filters, traces):
        common.tell(f"no call matches; {hint}")
    elif narrowed or filters["start"]:
        hint = "`torchtap stats` lists the operators and counts the calls"
        if filters.get("op") and level == "op":
            hint += ". Composites such as conv2d and linear are found by --api, or at --level call"
        common.tell(f"no call matches; {hint}")
    else:
        common.tell(f"the trace holds no call at level {level}")
