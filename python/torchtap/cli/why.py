"""Walk from a tensor back through its producers, views and in-place writes."""

import argparse

from torchtap._questions.why import MAX_DEPTH, explain
from torchtap.cli import common


def _depth(text: str) -> int:
    if not 1 <= (depth := common.count(text)) <= MAX_DEPTH:
        raise argparse.ArgumentTypeError(f"{text} is not from 1 to {MAX_DEPTH}")
    return depth


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument(
        "tensor",
        metavar="TENSOR",
        type=common.tensor,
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
    common.require_name_for_choice(arguments)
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
