"""List the calls of a trace."""

import argparse
import sys

from torchtap._errors import Error
from torchtap._reading.listing import check_trace, read_lines
from torchtap.cli import common, filters

_TAIL = 20


def expand_tail_option(words: list[str]) -> list[str]:
    """Gives a bare `--tail` its default, or argparse would read `--tail TRACE` as a count."""
    return [
        f"--tail={_TAIL}" if word == "--tail" and not after.isdigit() else word
        for word, after in zip(words, [*words[1:], ""], strict=True)
    ]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    common.add_level_arguments(parser)
    filters.add_arguments(parser)
    parser.add_argument(
        "--tail",
        metavar="N",
        type=common.count,
        nargs="?",
        const=_TAIL,
        help=f"only the last N calls ({_TAIL} by default): shows where a job hangs or crashed",
    )
    common.add_events_argument(parser)
    parser.add_argument("--only-events", action="store_true", help="events, and no calls")
    parser.add_argument("--values", action="store_true", help="also show summaries of the tensors")
    parser.add_argument("--stacks", action="store_true", help="also show whole Python stacks")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--tree", action="store_true", help="group calls under their modules")
    form.add_argument("--plain", action="store_true", help="only the calls, without columns")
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
    details = {name: getattr(arguments, name) for name in ("values", "stacks")}
    for name in filter(details.get, details):
        if arguments.plain:
            raise Error(
                f"--plain shows only the calls, and no {name}; leave out --plain or --{name}"
            )
        if not check_trace(arguments.trace)[name]:
            raise Error(f"the trace holds no {name}; record it with `torchtap run --{name}`")
    chosen = filters.chosen(arguments)
    layout = {"tree": arguments.tree, "only_events": arguments.only_events, **details}
    found = False
    for piece in read_lines(
        arguments.trace, _style(arguments), arguments.level, chosen, common.warn, layout
    ):
        sys.stdout.write(piece)
        found = True
    if not found and arguments.only_events:
        common.tell("no event matches")
    elif not found:
        filters.explain_no_calls(chosen, arguments.level, [arguments.trace])
    return 0
