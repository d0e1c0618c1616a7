"""Name the operator that made a NaN or Inf which reached a loss, a weight or an output."""

import argparse

from torchtap._questions.nan import find_nan
from torchtap._questions.nan_text import cannot_tell
from torchtap.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    parser.add_argument(
        "--all",
        action="store_true",
        help="also list harmless NaNs and Infs, and where each one ended",
    )
    parser.add_argument("--json", action="store_true", help="one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    with common.question() as (progress, warn):
        report = find_nan(arguments.trace, arguments.all, progress, warn)
    common.print_answer(report, as_json=arguments.json)
    return 2 if cannot_tell(report.json) else int(report.found)
