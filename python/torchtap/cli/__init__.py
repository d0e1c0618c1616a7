"""The `torchtap` command: one module for each subcommand."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import torchtap
from torchtap.cli import overview, run, show

_ERROR = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_ERROR, f"torchtap: error: {message}; see `{self.prog} --help`\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="torchtap",
        usage="torchtap COMMAND [options]",
        description=overview.describe_commands(),
        epilog=overview.EPILOG,
        formatter_class=overview.Formatter,
    )
    parser.add_argument("--version", action="version", version=f"torchtap {torchtap.__version__}")
    commands = parser.add_subparsers(
        prog="torchtap", dest="command", metavar="COMMAND", required=True
    )
    for name, summary in overview.COMMANDS.items():
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name, help=summary, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    program: list[str] = []
    if words[:1] == ["run"]:
        words, program = run.split_program(words)
    elif words[:1] == ["show"]:
        words = show.expand_tail_option(words)
    parser = make_parser()
    if not words:
        parser.print_help(sys.stderr)
        return _ERROR
    arguments = parser.parse_args(words, argparse.Namespace(program=program))
    try:
        status: int = arguments.execute(arguments)
        sys.stdout.flush()
    except torchtap.Error as error:
        meant = f"{getattr(arguments, 'trace', '')}.ttap"
        mistyped = isinstance(error, torchtap.TraceNotFoundError) and os.path.isdir(meant)
        hint = f" (did you mean {meant!r}?)" if mistyped else ""
        print(f"torchtap: error: {error}{hint}", file=sys.stderr)
        return _ERROR
    except OSError as error:
        # Otherwise Python retries the buffered output at exit, and prints a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 0
        print(f"torchtap: error: {error}; check where the output goes", file=sys.stderr)
        return _ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
