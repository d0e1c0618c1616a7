"""What the commands that read a trace share."""

import argparse
import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Protocol

from torchtap._errors import Error
from torchtap._reading.listing import LEVELS, OnProgress, Warn


def count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def tensor(text: str) -> int | str:
    if re.fullmatch(r"\$?[0-9]{1,19}", text):
        return int(text.removeprefix("$"))
    if re.fullmatch(r"\$?[0-9]*", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a tensor number or name: write 12, '$12' in quotes, or fc.weight"
        )
    return text


def require_name_for_choice(arguments: argparse.Namespace) -> None:
    choice = (arguments.rank, arguments.pid, arguments.model)
    if isinstance(arguments.tensor, int) and any(value is not None for value in choice):
        raise Error(
            f"${arguments.tensor} is one tensor already; --rank, --pid and --model go with a name"
        )


def add_trace_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help="the NAME.ttap directory to read")


def add_level_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compiling",
        action="store_true",
        help="also count the calls that torch.compile makes while it compiles",
    )
    parser.add_argument(
        "--level",
        choices=LEVELS,
        default="op",
        help="call: as the program made them; op: those that reach a kernel (the default); "
        "all: the whole tree",
    )


def add_events_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--events",
        action="store_true",
        help="also events: models, optimizer steps, and tensors that are returned or leave torch",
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
    """JSON is UTF-8 in any locale. Text is escaped where the locale cannot encode it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8" if json else None, errors="backslashreplace")


def tell(message: str) -> None:
    sys.stdout.flush()
    print(f"torchtap: {message}", file=sys.stderr)


def warn(*messages: str) -> None:
    for message in messages:
        tell(f"warning: {message}")


@contextlib.contextmanager
def question(activity: str = "reading") -> Iterator[tuple[OnProgress, Warn]]:
    """Shows progress on a terminal while an answer is computed, and then prints the warnings."""
    shown = -1
    warnings: list[str] = []

    def progress(share: float) -> None:
        nonlocal shown
        if int(100 * share) > shown:
            shown = int(100 * share)
            print(f"\rtorchtap: {activity}, {shown}%", end="", file=sys.stderr, flush=True)

    try:
        yield progress if sys.stderr.isatty() else None, warnings.append
    finally:
        if shown >= 0:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    warn(*warnings)


class _Answer(Protocol):
    @property
    def json(self) -> Mapping[str, object]: ...


def print_answer(answer: _Answer, *, as_json: bool) -> None:
    prepare_stdout(json=as_json)
    if not as_json:
        sys.stdout.write(str(answer))
        return
    # Field by field, since an answer that cites wide calls is a very long text.
    for index, (key, value) in enumerate(answer.json.items()):
        print(", " if index else "{", json.dumps(key), ": ", json.dumps(value), sep="", end="")
    print("}")
