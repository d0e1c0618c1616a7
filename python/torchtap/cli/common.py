"""What the commands that read a trace share."""

import argparse
import io
import os
import sys

from torchtap._trace import LEVELS


def add_trace_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help="the NAME.ttap directory to read")
    parser.add_argument(
        "--level",
        choices=LEVELS,
        default="op",
        help="call: as the program made them; op: those that reach a kernel (the default); "
        "all: the whole tree",
    )


def add_colour_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--color",
        choices=("auto", "always", "never"),
        default="auto",
        help="auto: on a terminal, unless NO_COLOR is set (the default)",
    )


def wants_colour(choice: str) -> bool:
    if choice != "auto":
        return choice == "always"
    return (
        sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    )


def prepare_stdout(*, json: bool) -> None:
    """JSON is UTF-8 in any locale. Text is escaped where the locale cannot spell it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8" if json else None, errors="backslashreplace")


def tell(message: str) -> None:
    sys.stdout.flush()
    print(f"torchtap: {message}", file=sys.stderr)


def warn(message: str) -> None:
    tell(f"warning: {message}")
