"""List the calls of a trace."""

import argparse
import re
import sys

from torchtap._trace import read_lines
from torchtap.cli import common


def _index_range(text: str) -> tuple[int, int | None]:
    if re.fullmatch(r"[0-9]+", text):
        return int(text), int(text) + 1
    match = re.fullmatch(r"([0-9]*):([0-9]*)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no range: write 10:20, 10:, :20 or 10")
    start, stop = int(match[1] or 0), int(match[2]) if match[2] else None
    if stop is not None and stop < start:
        raise argparse.ArgumentTypeError(f"{text!r} ends before it starts: write {stop}:{start}")
    return start, stop


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_arguments(parser)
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
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--plain", action="store_true", help="the text form alone, without columns")
    form.add_argument("--json", action="store_true", help="one JSON object for each call")
    common.add_colour_argument(parser)


def _style(arguments: argparse.Namespace) -> str:
    if arguments.json:
        return "json"
    if arguments.plain:
        return "plain"
    return "colour" if common.wants_colour(arguments.color) else "columns"


def execute(arguments: argparse.Namespace) -> int:
    common.prepare_stdout(json=arguments.json)
    start, stop = arguments.range
    found = False
    for piece in read_lines(
        arguments.trace, _style(arguments), arguments.level, arguments.op, start, stop, common.warn
    ):
        sys.stdout.write(piece)
        found = True
    if not found and (arguments.op or start or stop is not None):
        common.tell("no call matches; `torchtap stats` lists the operators and counts the calls")
    elif not found:
        common.tell(f"the trace holds no call at level {arguments.level}")
    return 0
