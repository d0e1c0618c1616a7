"""Name the operator that made the NaN or Inf that did harm."""

import argparse

from torchtap._questions.answers import find_nan
from torchtap.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument(
        "--all", action="store_true", help="list the harmless ones too, with where each ended"
    )
    parser.add_argument("--json", action="store_true", help="one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    with common.question() as (progress, warn):
        report = find_nan(arguments.trace, arguments.all, progress, warn)
    common.print_answer(report, as_json=arguments.json)
    return int(report.found)
