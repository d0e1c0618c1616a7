"""Walk from a tensor back through its producers, views and in-place writes."""

import argparse
import re

from torchtap._errors import Error
from torchtap._questions.why import MAX_DEPTH, explain
from torchtap.cli import common


def _tensor(text: str) -> int | str:
    if re.fullmatch(r"\$?[0-9]{1,19}", text):
        return int(text.removeprefix("$"))
    if re.fullmatch(r"\$?[0-9]*", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a tensor number or name: write 12, '$12' in quotes, or fc.weight"
        )
    return text


def _depth(text: str) -> int:
    if not 1 <= (depth := common.count(text)) <= MAX_DEPTH:
        raise argparse.ArgumentTypeError(f"{text} is not from 1 to {MAX_DEPTH}")
    return depth


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument(
        "tensor",
        metavar="TENSOR",
        type=_tensor,
        help="its number as `show` prints it, such as 12, or its name, such as fc.weight.grad",
    )
    parser.add_argument(
        "--at",
        metavar="INDEX",
        type=common.count,
        help="explain the tensor as that call saw it (default: at the end)",
    )
    for name in ("rank", "pid"):
        parser.add_argument(
            f"--{name}", metavar="N", type=common.count, help=f"look for the name in this {name}"
        )
    parser.add_argument("--model", metavar="N|CLASS", help="look for the name in this model")
    parser.add_argument("--depth", type=_depth, default=6, help="how far to go back (default: 6)")
    parser.add_argument("--json", action="store_true", help="one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    choice = {name: getattr(arguments, name) for name in ("rank", "pid", "model")}
    if isinstance(arguments.tensor, int) and any(value is not None for value in choice.values()):
        raise Error(
            f"${arguments.tensor} is one tensor already; --rank, --pid and --model go with a name"
        )
    with common.question() as (progress, warn):
        why = explain(
            arguments.trace,
            arguments.tensor,
            arguments.at,
            arguments.depth,
            progress,
            warn,
            **choice,
        )
    common.print_answer(why, as_json=arguments.json)
    return 0
