"""Show what is alive at the peak of memory and why, what grows, and what would help."""

import argparse

from torchtap._questions.memory import GROUPINGS, examine_memory
from torchtap.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument("--by", choices=GROUPINGS, help="show only this grouping, at length")
    parser.add_argument("--device", metavar="D", help="only this device: cpu, cuda:1, or all cuda")
    parser.add_argument("--rank", metavar="N", type=common.count, help="only this rank")
    parser.add_argument(
        "--at",
        metavar="INDEX",
        type=common.count,
        help="what is alive during that call (default: at the peak)",
    )
    parser.add_argument("--json", action="store_true", help="one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    choice = {name: getattr(arguments, name) for name in ("by", "device", "rank", "at")}
    with common.question() as (progress, warn):
        report = examine_memory(arguments.trace, progress, warn, **choice)
    common.print_answer(report, as_json=arguments.json)
    return int(report.found) if report.devices else 2
