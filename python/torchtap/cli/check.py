"""Say what is wrong with a run: why it failed or hangs, and its silent training bugs."""

import argparse
import textwrap

from torchtap._questions.check import check
from torchtap.cli import common

# Listed here so that `torchtap run` starts without loading the core. A test compares the two.
RULES = (
    "inplace-modification",
    "bad-index",
    "out-of-memory",
    "raised",
    "collective-mismatch",
    "nan",
    "saved-tensor-overwritten",
    "recompute-mismatch",
    "graph-cut",
    "parameter-not-updated",
    "stale-gradient",
    "clip-before-unscale",
    "double-activation",
    "loss-broadcast",
    "replica-drift",
    "update-lost",
    "lossy-cast",
    "wrong-mode",
    "repeated-random",
    "nondeterministic",
    "memory-growth",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_trace_argument(parser)
    several = "repeat it, or separate rules by commas"
    for flag, effect in (("--only", "apply only this rule"), ("--ignore", "leave this rule out")):
        parser.add_argument(
            flag, metavar="RULE", action="append", default=[], help=f"{effect}; {several}"
        )
    parser.add_argument("--json", action="store_true", help="one JSON object")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = textwrap.fill(f"rules: {', '.join(RULES)}", break_on_hyphens=False)


def execute(arguments: argparse.Namespace) -> int:
    with common.question() as (progress, warn):
        report = check(arguments.trace, progress, warn, arguments.only, arguments.ignore)
    common.print_answer(report, as_json=arguments.json)
    return 2 if report.cannot_tell else int(bool(report.findings))
