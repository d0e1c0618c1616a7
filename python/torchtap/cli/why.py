"""Walk from a tensor back through its producers, views and in-place writes."""

import argparse
import re

from torchtap._questions.why import MAX_DEPTH, explain
from torchtap.cli import common


def _tensor(text: str) -> int:
    if not re.fullmatch(r"\$?[0-9]{1,19}", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a tensor number: write 12, or '$12' in quotes"
        )
    return int(text.removeprefix("$"))


def _depth(text: str) -> int:
    if not 1 <= (depth := common.count(text)) <= MAX_DEPTH:
        raise argparse.ArgumentTypeError(f"{text} is not from 1 to {MAX_DEPTH}")
    return depth


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument(
        "tensor", metavar="TENSOR", type=_tensor, help="its number as `show` prints it, such as 12"
    )
    parser.add_argument(
        "--at",
        metavar="INDEX",
        type=common.count,
        help="explain the tensor as that call saw it (default: at the end)",
    )
    parser.add_argument("--depth", type=_depth, default=6, help="how far to go back (default: 6)")
    parser.add_argument("--json", action="store_true", help="one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    with common.question() as (progress, warn):
        why = explain(
            arguments.trace, arguments.tensor, arguments.at, arguments.depth, progress, warn
        )
    common.print_answer(why, as_json=arguments.json)
    return 0
