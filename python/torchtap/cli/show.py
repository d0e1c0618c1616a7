"""List the calls of a trace."""

import argparse
import re
import sys

from torchtap._errors import Error
from torchtap._selection import NO_END, PHASES, Filters
from torchtap._trace import check_trace, read_lines
from torchtap.cli import common

_TAIL = 20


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


def spell_out_tail(words: list[str]) -> list[str]:
    """In `show --tail TRACE` argparse would take the trace for the count."""
    return [
        f"--tail={_TAIL}" if word == "--tail" and not after.isdigit() else word
        for word, after in zip(words, [*words[1:], ""], strict=True)
    ]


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
    for name, help_text in (
        ("api", "only calls of these functions, such as conv2d or 'torch.linalg.*'"),
        ("module", "only calls in modules of this path or below it, or of this class"),
        ("file", "only calls from this file, such as model.py or model.py:42"),
        ("scope", "only calls inside this record_function range"),
    ):
        parser.add_argument(f"--{name}", metavar="PATTERN", action="append", help=help_text)
    parser.add_argument("--phase", choices=PHASES, help="only calls of this phase")
    parser.add_argument(
        "--step", metavar="START:STOP", type=_index_range, help="only calls of these steps"
    )
    for name in ("thread", "pid", "rank"):
        parser.add_argument(f"--{name}", metavar="N", type=common.count, help=f"only this {name}")
    parser.add_argument(
        "--tail",
        metavar="N",
        type=common.count,
        nargs="?",
        const=_TAIL,
        help=f"only the last N calls ({_TAIL} by default): where a job hangs, or crashed",
    )
    parser.add_argument("--values", action="store_true", help="with the summaries of the tensors")
    parser.add_argument("--stacks", action="store_true", help="with the whole Python stack")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--tree", action="store_true", help="under headings for the modules")
    form.add_argument("--plain", action="store_true", help="the text form alone, without columns")
    form.add_argument("--json", action="store_true", help="one JSON object for each call")
    common.add_colour_argument(parser)


def _style(arguments: argparse.Namespace) -> str:
    if arguments.json:
        return "json"
    if arguments.plain:
        return "plain"
    return "colour" if common.wants_colour(arguments.color) else "columns"


def _filters(arguments: argparse.Namespace) -> Filters:
    start, stop = arguments.range
    steps = arguments.step
    return Filters(
        op=arguments.op,
        api=arguments.api,
        module=arguments.module,
        file=arguments.file,
        scope=arguments.scope,
        phase=arguments.phase,
        step=steps and range(steps[0], NO_END if steps[1] is None else steps[1]),
        thread=arguments.thread,
        pid=arguments.pid,
        rank=arguments.rank,
        start=start,
        stop=stop,
        tail=arguments.tail,
        compiling=arguments.compiling,
    )


def execute(arguments: argparse.Namespace) -> int:
    common.prepare_stdout(json=arguments.json)
    details = {name: getattr(arguments, name) for name in ("values", "stacks")}
    for name in filter(details.get, details):
        if arguments.plain:
            raise Error(f"--plain shows the text form alone; leave out it or --{name}")
        if not check_trace(arguments.trace)[name]:
            raise Error(f"the trace holds no {name}; record it with `torchtap run --{name}`")
    filters = _filters(arguments)
    layout = {"tree": arguments.tree, **details}
    found = False
    for piece in read_lines(
        arguments.trace, _style(arguments), arguments.level, filters, common.warn, layout
    ):
        sys.stdout.write(piece)
        found = True
    narrowed = any(v is not None for k, v in filters.items() if k not in ("start", "compiling"))
    if not found and (narrowed or filters["start"]):
        common.tell("no call matches; `torchtap stats` lists the operators and counts the calls")
    elif not found:
        common.tell(f"the trace holds no call at level {arguments.level}")
    return 0
