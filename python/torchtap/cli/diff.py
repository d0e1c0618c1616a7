"""Find the first call at which two runs, two ranks or two implementations diverge."""

import argparse
import math

from torchtap._errors import Error
from torchtap._questions.diff import Comparison, compare
from torchtap._questions.match import match_values
from torchtap.cli import common, filters


def _tolerance(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a tolerance: write a number such as 1e-4"
        )
    return value


def add_comparison_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rtol",
        type=_tolerance,
        help="compare summaries instead of hashes, with this relative tolerance",
    )
    parser.add_argument("--atol", type=_tolerance, help="the same, with this absolute tolerance")
    parser.add_argument(
        "--ranks", nargs=2, metavar=("A", "B"), type=common.count, help="compare these two ranks"
    )
    parser.add_argument(
        "--pair-steps",
        nargs=2,
        metavar=("A", "B"),
        type=common.count,
        help="pair step A of the first run with step B of the second (default: by the weights)",
    )


def chosen_comparison(arguments: argparse.Namespace, *, replicas: bool = False) -> Comparison:
    if arguments.ranks is not None and arguments.rank is not None:
        raise Error("--rank takes the same rank of both runs; give it or --ranks, not both")
    return Comparison(
        arguments.ranks, arguments.rtol, arguments.atol, arguments.pair_steps, replicas
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="TRACE_A", help="the first run")
    parser.add_argument(
        "b",
        metavar="TRACE_B",
        nargs="?",
        help="the second run; not needed with --ranks or --replicas",
    )
    parser.add_argument(
        "--match",
        choices=("calls", "values"),
        default="calls",
        help="calls: pair the calls of two runs of one program (the default); values: match the "
        "tensors of two implementations of one model, best after `run --replayable`",
    )
    add_comparison_arguments(parser)
    parser.add_argument(
        "--replicas",
        action="store_true",
        help="ask only whether the ranks have the same parameters",
    )
    filters.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.b is None and arguments.ranks is None and not arguments.replicas:
        raise Error("there is nothing to compare with; give a second trace, or --ranks 0 1")
    if arguments.match == "values" and (arguments.replicas or arguments.pair_steps):
        raise Error("--match values pairs no steps and no replicas; leave those options out")
    how = chosen_comparison(arguments, replicas=arguments.replicas)
    chosen = filters.chosen(arguments)
    paths = (arguments.a, arguments.a if arguments.b is None else arguments.b)
    with common.question() as (progress, warn):
        ask = match_values if arguments.match == "values" else compare
        report = ask(paths, how, progress, warn, filters=chosen)
    common.print_answer(report, as_json=arguments.json)
    return int(not report.identical)
